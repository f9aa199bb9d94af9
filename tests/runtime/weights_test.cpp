// Tests loading weights from safetensors files as Python publishes them.
#include <fstream>

#include "runtime/folder.hpp"
#include "runtime/net.hpp"

TEST_CASE("tied weights load from one name, and not from two that differ") {
  Net source(1);
  Net net(2);
  accel::StateDict state = accel::state_dict(source);
  state.erase("shared.weight");
  CHECK(accel::load_state_dict(net, state).missing.empty());
  CHECK(distance(net, source) == 0);
  state["shared.weight"] = state["shared_again.weight"] + 1;
  CHECK_CONTAINS(error_of([&] { accel::load_state_dict(net, state); }), "are tied in the model");
}

TEST_CASE("every name that does not fit is listed, and a loose load reports them") {
  Net source(1);
  Net net(2);
  Net before(2);
  accel::StateDict state;
  for (const auto& [name, tensor] : accel::state_dict(source)) {
    if (!name.starts_with("rare")) state["module." + name] = tensor.to(torch::kFloat);
  }
  state["module.mask"] = state["module.head"] = torch::ones({1});
  const auto rename = [](const std::string& name) {
    return name == "module.mask" ? "" : name.substr(name.find('.') + 1);
  };
  CHECK_CONTAINS(error_of([&] { accel::load_state_dict(net, state, {.rename = rename}); }),
                 "missing: rare.bias, rare.weight\n  unexpected: head");
  CHECK(distance(net, before) == 0);

  const auto report = accel::load_state_dict(net, state, {.strict = false, .rename = rename});
  CHECK(report.missing == Names{"rare.bias", "rare.weight"});
  CHECK(report.unexpected == Names{"head"});
  CHECK(net.shared->weight.allclose(source.shared->weight));
  CHECK(net.rare->weight.equal(before.rare->weight));

  const accel::StateDict misfit{{"rare.bias", torch::ones({9})}, {"other", torch::ones({4})}};
  CHECK_CONTAINS(error_of([&] { accel::load_state_dict(net, misfit, {.strict = false}); }),
                 "'rare.bias' was saved with the shape [9]");
  const auto clash = [](const std::string&) { return "rare.bias"; };
  CHECK_CONTAINS(error_of([&] { accel::load_state_dict(net, misfit, {.rename = clash}); }),
                 "as another tensor is");
}

TEST_CASE_METHOD(CleanFolder, "shards load from their index or their folder") {
  const fs::path index = kFolder / "model.safetensors.index.json";
  const auto with_index = [&](const std::string& text) {
    meanwhile([&] { std::ofstream(index) << text; });
    return error_of([] { accel::load_safetensors(kFolder); });
  };
  meanwhile([] {
    fs::create_directory(kFolder);
    accel::save_safetensors(kFolder / "1.safetensors", {{"a", torch::ones({2})}});
    accel::save_safetensors(kFolder / "2.safetensors", {{"b", torch::arange(3)}});
  });
  CHECK_CONTAINS(error_of([] { accel::load_safetensors(kFolder); }), "has neither");
  CHECK(with_index(R"({"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}})").empty());
  const accel::StateDict state = accel::load_safetensors(index);
  CHECK((state.size() == 2 && state.at("b").equal(torch::arange(3))));

  CHECK_CONTAINS(with_index(R"({"weight_map": {"a": "2.safetensors"}})"), "which lacks it");
  CHECK_CONTAINS(with_index(R"({"weight_map": {"a": "3.safetensors"}})"), "3.safetensors: No such");
  CHECK_CONTAINS(with_index(R"({"weight_map": {"a": "../1.safetensors"}})"), "not beside it");
  CHECK_CONTAINS(with_index("<html>"), "not an index of shards");
}

TEST_CASE("a model's own tensors can be swapped") {
  Net net(1);
  Net before(1);
  const accel::StateDict swapped{{"rare.bias", net.unused->bias}, {"unused.bias", net.rare->bias}};
  accel::load_state_dict(net, swapped, {.strict = false});
  CHECK(net.rare->bias.equal(before.unused->bias));
  CHECK(net.unused->bias.equal(before.rare->bias));
}

TEST_CASE_METHOD(CleanFolder, "tensors that overlap, or do not fill their file, are refused") {
  const auto load = [](int second_begin, std::size_t data_bytes) {
    const std::string header = c10::str(R"({"a":{"dtype":"U8","shape":[2],"data_offsets":[0,2]},)",
                                        R"("b":{"dtype":"U8","shape":[2],"data_offsets":[)",
                                        second_begin, ",", second_begin + 2, "]}}");
    meanwhile([&] {
      fs::create_directory(kFolder);
      std::ofstream(kFolder / "w.safetensors")
          << static_cast<char>(header.size()) << std::string(7, '\0') << header
          << std::string(data_bytes, 'x');
    });
    return error_of([] { accel::load_safetensors(kFolder / "w.safetensors"); });
  };
  CHECK(load(2, 4).empty());
  CHECK_CONTAINS(load(2, 5), "longer than its tensors");
  CHECK_CONTAINS(load(0, 2), "does not begin where");
  CHECK_CONTAINS(load(3, 5), "does not begin where");
}
