#include "wizard/interview.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "config/secrets.hpp"
#include "config/yaml/document.hpp"
#include "wizard/hardware.hpp"
#include "wizard/questions.hpp"

namespace accel::wizard {
namespace {

using config::Config;
using config::Section;

bool is_default(const config::Entry& entry) { return entry.text() == entry.setting->default_value; }

text::Strings details(const Config& setup, bool with_defaults) {
  text::Strings lines;
  for (const config::Entry& entry : setup.entries()) {
    if (!with_defaults && is_default(entry)) continue;
    lines.push_back(fmt::format("{}: {}", entry.setting->key,
                                config::excerpt(text::join(config::masked_items(entry), ","))));
  }
  return lines;
}

/// Returns the option that `text` names by its value, by its label up to the first comma, or by "y"
/// or "n". Null if no option matches.
const Option* chosen(const Prompt& prompt, const std::string& text) {
  const std::string wanted = text::lower(text);
  const auto named = std::ranges::find_if(prompt.options, [&](const Option& option) {
    const std::string first_word = text::lower(option.label.substr(0, option.label.find(',')));
    const bool is_initial =
        (wanted == "y" && first_word == "yes") || (wanted == "n" && first_word == "no");
    return text::lower(option.value) == wanted || first_word == wanted || is_initial;
  });
  return named == prompt.options.end() ? nullptr : &*named;
}

}  // namespace

Interview::Interview(const host::Host& host, const Config& existing, std::string path)
    : host_(host), existing_(existing), path_(std::move(path)) {
  for (const config::Entry& entry : existing.entries()) {
    if (entry.valid) before_.add(entry);
  }
  if (!has_file()) before_ = propose(host);
}

std::vector<std::string> Interview::banner() const {
  const std::string home = lookup(host_.environment, "HOME").value_or("/") + "/";
  const std::string path = path_.starts_with(home) ? "~/" + path_.substr(home.size()) : path_;
  return {"File      " + text::printable(path), "Hardware  " + describe_hardware(host_)};
}

bool Interview::finished() const { return steps_.back().stage >= Stage::keep; }
bool Interview::accepted() const { return finished() && steps_.back().stage != Stage::quit; }

Prompt Interview::offer() const {
  Prompt prompt{
      .heading = has_file() ? "Your setup" : "Proposed setup",
      .details = has_file() ? details(existing_, false) : details(before_, true),
      .question = "Use this setup?",
      .hint = has_file() ? "" : "Each launch uses every GPU that it finds, or else the CPU",
      .options = {{"yes", has_file() ? "Yes, keep it" : "Yes, save it"},
                  {"no", "No, change it step by step"}}};
  if (has_file())
    prompt.options.push_back({"detect", "Use every GPU that each launch finds instead"});
  if (const text::Strings problems = existing_.problems(); !problems.empty()) {
    prompt.question = "This setup has a wrong value. What now?";
    prompt.hint = problems.front();
    prompt.options.erase(prompt.options.begin());
    prompt.options[0].label = "Change it step by step";
  }
  prompt.suggestion = prompt.options[0].value;
  return prompt;
}

Prompt Interview::review() const {
  text::Strings keys;
  for (const config::Setting* setting : dropped()) keys.emplace_back(setting->key);
  return {.heading = "Review",
          .details = details(steps_.back().answers, true),
          .question = "Save this setup?",
          .hint = keys.empty() ? "" : "It removes " + text::join(keys, ", "),
          .options = {{"yes", "Yes, save it"}, {"no", "No, quit without saving"}},
          .suggestion = "yes",
          .can_go_back = true};
}

Prompt Interview::prompt() const {
  const Step& step = steps_.back();
  if (step.stage == Stage::offer) return offer();
  if (step.stage != Stage::question) return review();
  Prompt prompt = prompt_for(questions()[step.question], {host_, before_, step.answers});
  prompt.can_go_back = true;
  const auto typed = typed_.find(step.question);
  if (typed != typed_.end() && (prompt.options.empty() || chosen(prompt, typed->second))) {
    prompt.suggestion = typed->second;
  }
  return prompt;
}

Interview::Step Interview::first_question_from(std::size_t index, Config answers) const {
  for (; index < questions().size(); ++index) {
    const auto& applies = questions()[index].applies;
    if (!applies || applies({host_, before_, answers})) break;
  }
  return {index < questions().size() ? Stage::question : Stage::review, index, std::move(answers)};
}

std::string Interview::answer(const std::string& text) {
  const Prompt asked = prompt();
  std::string value(text::trim(text));
  if (!asked.options.empty()) {
    const Option* option = chosen(asked, value);
    if (!option) {
      return fmt::format("'{}' is not one of the options 1 to {}", config::excerpt(value),
                         asked.options.size());
    }
    value = option->value;
  }
  Step step = steps_.back();
  if (step.stage == Stage::question) {
    const Question& question = questions()[step.question];
    std::string problem = record(question, value, step.answers);
    if (problem.empty() && question.check && !value.empty()) {
      problem = question.check({host_, before_, step.answers});
    }
    if (!problem.empty()) return problem;
    // The suggested number of processes depends on earlier answers, so forget a typed number when
    // an earlier answer changes.
    if (value != asked.suggestion) {
      std::erase_if(typed_, [&](const auto& old) {
        return old.first > step.question && questions()[old.first].key == "num_processes";
      });
    }
    typed_[step.question] = value;
    step = first_question_from(step.question + 1, step.answers);
  } else if (step.stage == Stage::review) {
    step.stage = value == "yes" ? Stage::save : Stage::quit;
  } else if (value == "no") {
    step = first_question_from(0, {});
  } else if (value == "detect" || !has_file()) {
    step = {.stage = has_file() ? Stage::review : Stage::save, .answers = propose(host_)};
  } else {
    step.stage = Stage::keep;
  }
  steps_.push_back(std::move(step));
  return {};
}

void Interview::back() {
  if (steps_.size() > 1) steps_.pop_back();
}

std::vector<const config::Setting*> Interview::dropped() const {
  const Config& answers = steps_.back().answers;
  const bool new_kind = answers.text("distributed_type") != existing_.text("distributed_type");
  std::vector<const config::Setting*> settings;
  for (const config::Entry& entry : existing_.entries()) {
    const config::Key key = entry.setting;
    const bool is_asked = std::ranges::find(questions(), key, &Question::key) != questions().end();
    const bool of_an_engine = key->section == Section::fsdp || key->section == Section::deepspeed ||
                              key->section == Section::megatron ||
                              key->section == Section::parallelism;
    const bool is_stale = (is_asked && !is_default(entry)) || (of_an_engine && new_kind) ||
                          !entry.valid || key == "nproc_per_node" ||
                          (key == "use_cpu" && !is_default(entry)) || key == "mixed_precision" ||
                          (key == "compute_environment" && !is_default(entry));
    if (is_stale && !answers.given(key)) settings.push_back(&*key);
  }
  return settings;
}

void Interview::apply(config::Editor& editor) const {
  if (steps_.back().stage != Stage::save) return;
  for (const config::Entry& entry : steps_.back().answers.entries()) {
    const config::Key key = entry.setting;
    if (!existing_.given(key) || existing_.list(key) != entry.items) {
      editor.set(key, entry.items);
    }
  }
  for (const config::Setting* setting : dropped()) editor.unset(*setting);
}

}  // namespace accel::wizard
