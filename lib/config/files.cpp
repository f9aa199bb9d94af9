#include "config/files.hpp"

#include <fcntl.h>
#include <pwd.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include <fmt/format.h>

#include "base/log.hpp"
#include "base/os/error.hpp"
#include "base/os/fd.hpp"
#include "config/secrets.hpp"

namespace accel::config {
namespace {

namespace fs = std::filesystem;

/// Expands a leading `~/`. Shells leave the tilde alone in `--config_file=~/a.yaml` and in a quoted
/// variable.
std::string expand_home(const std::string& path, const Environment& environment) {
  if (!path.starts_with("~/")) return path;
  if (const auto home = lookup(environment, "HOME")) return *home + path.substr(1);
  const passwd* user = getpwuid(getuid());
  return user ? user->pw_dir + path.substr(1) : path;
}

std::optional<std::string> named_file(const Config& flags, const Environment& environment) {
  const std::string flag = flags.text("config_file");
  const auto named = flag.empty() ? lookup(environment, "ACCEL_CONFIG_FILE") : flag;
  return named ? std::optional(expand_home(*named, environment)) : std::nullopt;
}

std::string own_default(const Environment& environment) {
  const std::string folder = lookup(environment, "XDG_CONFIG_HOME").value_or("~/.config");
  return expand_home(folder + "/accel/default_config.yaml", environment);
}

std::string accelerates_default(const Environment& environment) {
  const std::string cache = lookup(environment, "XDG_CACHE_HOME").value_or("~/.cache");
  const std::string folder = lookup(environment, "HF_HOME").value_or(cache + "/huggingface");
  return expand_home(folder + "/accelerate/default_config.yaml", environment);
}

/// True if anything exists at `path`. A dangling symbolic link counts, so that the user gets an
/// error about the link instead of a silently ignored config.
bool has_entry(const std::string& path) {
  struct stat file{};
  return lstat(path.c_str(), &file) == 0;
}

/// Resolves symbolic links. Unlike fs::canonical, this function also follows a link whose target
/// does not exist yet.
fs::path follow_links(fs::path path) {
  constexpr int kMaxLinks = 40;
  std::error_code no_link;
  for (int links = 0; links < kMaxLinks; ++links) {
    const fs::path target = fs::read_symlink(path, no_link);
    if (no_link) break;
    path = path.parent_path() / target;
  }
  return path;
}

/// While this object lives, signals cannot end accel and leave a temporary file behind.
class SignalBlocker {
 public:
  SignalBlocker() : on_size_limit_(std::signal(SIGXFSZ, SIG_IGN)) {
    sigset_t held;
    sigemptyset(&held);
    for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT}) sigaddset(&held, signal);
    pthread_sigmask(SIG_BLOCK, &held, &mask_);
  }
  SignalBlocker(const SignalBlocker&) = delete;
  SignalBlocker& operator=(const SignalBlocker&) = delete;
  ~SignalBlocker() {
    std::signal(SIGXFSZ, on_size_limit_);
    pthread_sigmask(SIG_SETMASK, &mask_, nullptr);
  }

 private:
  void (*on_size_limit_)(int);
  sigset_t mask_{};
};

}  // namespace

std::optional<std::string> file_to_read(const Config& flags, const Environment& environment) {
  if (auto named = named_file(flags, environment)) return named;
  if (std::string own = own_default(environment); has_entry(own)) return own;
  if (flags.dialect == Dialect::torchrun) return std::nullopt;
  const std::string theirs = accelerates_default(environment);
  return has_entry(theirs) ? std::optional(theirs) : std::nullopt;
}

std::string file_to_write(const Config& flags, const Environment& environment) {
  return named_file(flags, environment).value_or(own_default(environment));
}

bool exists(const std::string& path) {
  struct stat file{};
  return stat(path.c_str(), &file) == 0 || (errno != ENOENT && errno != ENOTDIR);
}

Document open_document(const std::string& path) {
  if (const auto bytes = read_file(path, kMaxBytes + 1)) return parse_document(*bytes);
  std::string cause = "cannot read the config file: " + errno_text();
  if (errno == EISDIR) cause = "this is a directory; give the path of a config file";
  if (errno == ENOENT) cause = "there is no such config file; 'accel config' makes one";
  return {.errors = {{0, cause}}};
}

Fd lock_for_editing(const std::string& path, bool make_folder) {
  std::error_code ignored;
  const fs::path folder = fs::absolute(follow_links(path), ignored).parent_path();
  if (make_folder) fs::create_directories(folder, ignored);
  Fd lock(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (lock && flock(lock.get(), LOCK_EX) != 0) lock.close();
  return lock;
}

void write_atomically(const std::string& path, std::string_view bytes) {
  const auto failure = [&](const std::string& cause) {
    return Error(fmt::format("cannot write {}: {}; nothing was changed", path, cause),
                 kExitFailure);
  };
  const fs::path target = follow_links(path);
  std::error_code error;
  if (target.has_parent_path()) fs::create_directories(target.parent_path(), error);
  if (error) throw failure(error.message());

  struct stat old{};
  const bool replaces = lstat(target.c_str(), &old) == 0;
  if (replaces && !S_ISREG(old.st_mode)) throw failure("it is not a regular file");
  if (replaces && access(target.c_str(), W_OK) != 0) throw failure(errno_text());

  const SignalBlocker blocker;
  std::string temporary = target.parent_path() / ".accel-XXXXXX";
  const Fd file(mkostemp(temporary.data(), O_CLOEXEC));
  if (!file) throw failure(errno_text());
  // Failures of fchown and fchmod are ignored: only root may give a file to another user, and some
  // file systems have no modes. The content is still correct in both cases.
  if (replaces && fchown(file.get(), old.st_uid, old.st_gid) != 0) {
    [[maybe_unused]] const int kept_group = fchown(file.get(), -1, old.st_gid);
  }
  const bool makes_private = replaces && (old.st_mode & 077) != 0 && holds_a_secret(bytes);
  fchmod(file.get(), replaces && !makes_private ? old.st_mode & 0777 : 0600);
  if (!write_all(file.get(), bytes) || fsync(file.get()) != 0 ||
      rename(temporary.c_str(), target.c_str()) != 0) {
    const std::string cause = errno_text();
    unlink(temporary.c_str());
    throw failure(cause);
  }
  if (makes_private) log::info(path + " holds a secret, so only its owner can read it now");
}

}  // namespace accel::config
