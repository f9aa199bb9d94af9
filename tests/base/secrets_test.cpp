// Tests that secrets are masked in values, commands and free text.
#include "config/secrets.hpp"

#include "support/catch.hpp"

namespace accel::config {
namespace {

TEST_CASE("a secret is masked whole, whatever characters it has") {
  for (const auto& [text, masked] : std::vector<std::pair<std::string, std::string>>{
           {"--password=it's here", "--password=***"},
           {"--password='a' b", "--password=***"},
           {"wandb.key=abc", "wandb.key=***"},
           {"db://me:a/b@host/x", "db://***@host/x"},
           {"db://me:12/b@host/x", "db://***@host/x"},
           {"db://me:a@b/c'd@db.example:5432/x@y", "db://***@db.example:5432/x@y"},
           {"https://a.example/b?sv=1&sig=a%2F/b&se=2", "https://a.example/b?sv=1&sig=***&se=2"},
           {"https://a.example?X-Amz-Signature=abc", "https://a.example?X-Amz-Signature=***"},
           {"https://a.example?key=abc", "https://a.example?key=***"},
           {"curl https://hooks.slack.com/services/T/B/x -v",
            "curl https://hooks.slack.com/*** -v"},
           {"curl -H 'Authorization: Bearer a'b' -v", "curl -H 'Authorization: ***' -v"},
           {"run --db.password 'a b'\\''c' --lr 1", "run --db.password *** --lr 1"},
           {R"({'token': 'it\'s', 'lr': 1})", "{'token': '***', 'lr': 1}"},
           {"'PW=it's' is not 'key: value'", "'PW=***' is not 'key: value'"},
           {"Server=a;Pwd=b c", "Server=a;Pwd=***"}}) {
    CHECK(masked_text(text) == masked);
  }
  for (const char* name : {"GH_PAT", "MYSQL_PWD", "AZURE_SAS"})
    CHECK(masked_value(name, "abc") == "***");
  CHECK(masked_words({"--token", "a 'b", "--lr", "1"}) ==
        text::Strings{"--token", "***", "--lr", "1"});
}

TEST_CASE("what only resembles a secret is kept") {
  for (const char* text :
       {"https://a.example:8080/model@v1", "hf://datasets/me/data@main", "/opt/auth:/opt/lib",
        "--use_auth_token=True", "--max_tokens=5", "run --use_token --lr 1", "the first pass is"}) {
    CHECK(masked_text(text) == text);
  }
  for (const char* name : {"PWD", "OLDPWD", "PATH", "CUDA_COMPAT", "SIGMA"})
    CHECK(masked_value(name, "abc") == "abc");
  CHECK(masked_value("MEGATRON_LM_CALCULATE_PER_TOKEN_LOSS", "true") == "true");
}

TEST_CASE("a variable without a value is no secret of a config file") {
  CHECK_FALSE(holds_a_secret("env:\n  HF_TOKEN:  # travels\n  A: b\n"));
  CHECK(holds_a_secret("env:\n  HF_TOKEN: abc\n"));
  CHECK(holds_a_secret(R"({"env": {"HF_TOKEN": "abc"}})"));
}

}  // namespace
}  // namespace accel::config
