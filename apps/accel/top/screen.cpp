// Draws the full-screen display of `accel top` with FTXUI, and handles its keys.
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <numeric>
#include <thread>
#include <utility>

#include <ftxui/component/component.hpp>
#include <ftxui/component/loop.hpp>
#include <ftxui/component/screen_interactive.hpp>
#include <ftxui/dom/elements.hpp>
#include <ftxui/screen/string.hpp>
#include <ftxui/screen/terminal.hpp>

#include "view.hpp"

namespace accel::top {
namespace {

using namespace ftxui;

/// Fetches the data to display (a View) from the job every second, and at once when the user asks
/// for other data. The fetching thread is detached, so that a job that does not answer cannot keep
/// the user from quitting.
class Feed {
 public:
  Feed(const Source& source, std::function<void()> on_view) {
    shared_->on_view = std::move(on_view);
    std::thread([source, shared = shared_] {
      std::unique_lock lock(shared->mutex);
      while (shared->on_view) {
        Request request = shared->request;
        request.width = static_cast<std::size_t>(Terminal::Size().dimx);
        shared->changed = false;
        lock.unlock();
        View view = source(request);
        lock.lock();
        shared->view = std::move(view);
        if (shared->on_view) shared->on_view();
        shared->wake.wait_for(lock, std::chrono::seconds(1), [&] { return shared->changed; });
      }
    }).detach();
  }
  Feed(const Feed&) = delete;
  Feed& operator=(const Feed&) = delete;
  ~Feed() {
    const std::lock_guard lock(shared_->mutex);
    shared_->on_view = nullptr;
  }

  View view() const {
    const std::lock_guard lock(shared_->mutex);
    return shared_->view;
  }

  void ask(const Request& request) {
    const std::lock_guard lock(shared_->mutex);
    shared_->request = request;
    shared_->changed = true;
    shared_->wake.notify_one();
  }

 private:
  struct Shared {
    std::mutex mutex;
    std::condition_variable wake;
    Request request;
    bool changed = false;
    View view;
    std::function<void()> on_view;
  };
  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
};

Element lines(const std::vector<std::string>& texts, std::size_t from = 0) {
  const int width = Terminal::Size().dimx;
  Elements rows;
  for (std::size_t at = from; at < texts.size(); ++at) {
    // Wrap at the last column, as a terminal does. Wrapping between words would misalign tables.
    std::string row;
    for (int column = 0; const std::string& glyph : Utf8ToGlyphs(texts[at])) {
      if (column++ == width) {
        rows.push_back(text(std::exchange(row, {})));
        column = 1;
      }
      row += glyph;
    }
    rows.push_back(text(row));
  }
  return vbox(std::move(rows));
}

/// Returns `count` values that cover the same time as `values`, each the mean of its part.
std::vector<double> resampled(const std::vector<double>& values, std::ptrdiff_t count) {
  std::vector<double> result;
  for (std::ptrdiff_t part = 0; part < count; ++part) {
    const std::ptrdiff_t first = part * std::ssize(values) / count;
    const std::ptrdiff_t end = std::max((part + 1) * std::ssize(values) / count, first + 1);
    result.push_back(std::reduce(values.begin() + first, values.begin() + end) /
                     static_cast<double>(end - first));
  }
  return result;
}

class Top {
 public:
  Top(const Source& source, bool colour)
      : accent_(color(colour ? Color(Color::Cyan) : Color())),
        alarm_(color(colour ? Color(Color::Yellow) : Color())),
        feed_(source, [this] { screen_.PostEvent(Event::Custom); }) {}

  void run() {
    screen_.TrackMouse(false);
    screen_.ForceHandleCtrlC(false);
    const Component root = Renderer([this] { return render(); });
    Loop loop(&screen_, root | CatchEvent([this](const Event& event) { return handle(event); }));
    // FTXUI does not notice when the terminal is closed, so the loop checks that with isatty.
    while (!loop.HasQuitted() && isatty(STDIN_FILENO)) loop.RunOnceBlocking();
  }

 private:
  bool handle(const Event& event) {
    const bool open = request_.rank >= 0;
    const int down = event == Event::ArrowDown || event == Event::Character('j') ? 1
                     : event == Event::ArrowUp || event == Event::Character('k') ? -1
                                                                                 : 0;
    (open ? scrolled_ : selected_) += down;
    if (event == Event::Character('q') || event == Event::CtrlC ||
        (event == Event::Escape && !open) || view_.job_ended) {
      screen_.Exit();
    } else if (event == Event::Return || event == Event::Escape) {
      request_.rank = open || view_.rows.empty() ? -1 : view_.rows[selected_].rank;
      scrolled_ = 0;
      feed_.ask(request_);
    } else if (event == Event::Character('u')) {
      request_.unfolded = !request_.unfolded;
      feed_.ask(request_);
    }
    return true;
  }

  Element render() {
    view_ = feed_.view();
    if (view_.job_ended) screen_.Exit();
    selected_ = std::max(0, std::min(selected_, static_cast<int>(view_.rows.size()) - 1));
    const bool open = request_.rank >= 0;
    constexpr int kTallScreen = 30;
    Elements rows;
    for (const std::vector<Graph>& row : view_.graphs) {
      if (rows.empty() || Terminal::Size().dimy >= kTallScreen) rows.push_back(graphs(row));
    }
    return vbox(
        {lines(view_.heading) | bold, vbox(std::move(rows)), (open ? rank() : table()) | yflex,
         text(open ? "↑↓ scroll   Enter back   q quit"
                   : "↑↓ choose   Enter stack and output   u group or ungroup ranks   q quit") |
             dim});
  }

  Element graphs(const std::vector<Graph>& row) const {
    Elements boxes;
    for (const Graph& series : row) {
      const auto heights = [series](int width, int height) {
        std::vector<int> bars(width);
        const std::vector<double> values =
            series.fills_width ? resampled(series.values, (width + 1) / 2) : series.values;
        const double most = 1.3 * std::max(std::ranges::max(series.values), 1e-9);
        // FTXUI draws two bars in each character cell. Each value fills a whole cell, so it gets
        // two bars.
        for (int bar = 0; bar < width && bar / 2 < std::ssize(values); ++bar) {
          bars[width - 1 - bar] =
              static_cast<int>(height * values[values.size() - 1 - bar / 2] / most);
        }
        return bars;
      };
      boxes.push_back(window(text(" " + series.title + " "), graph(heights) | accent_) |
                      size(WIDTH, EQUAL, Terminal::Size().dimx / static_cast<int>(row.size())));
    }
    return hbox(std::move(boxes)) | size(HEIGHT, EQUAL, 5);
  }

  Element table() const {
    Elements rows;
    for (int at = 0; const View::Row& row : view_.rows) {
      const Element line = row.highlighted ? text(row.text) | alarm_ : text(row.text);
      rows.push_back(at++ == selected_ ? line | inverted | focus : line);
    }
    const int most = Terminal::Size().dimy / 2;
    return vbox({text(view_.column_titles) | bold, vbox(std::move(rows)) | yframe | yflex,
                 lines(view_.notes) | alarm_ | size(HEIGHT, LESS_THAN, most)});
  }

  Element rank() {
    if (view_.rank != request_.rank)
      return text("asking rank " + std::to_string(request_.rank) + "…");
    scrolled_ = std::max(0, std::min(scrolled_, static_cast<int>(view_.stack.size()) - 1));
    const auto shown = std::min<std::size_t>(view_.output.size(), Terminal::Size().dimy / 4);
    return vbox({lines(view_.stack, scrolled_) | yframe | yflex, text("recent output") | bold,
                 lines(view_.output, view_.output.size() - shown)});
  }

  ScreenInteractive screen_ = ScreenInteractive::Fullscreen();
  Decorator accent_;
  Decorator alarm_;
  Request request_;
  View view_;
  int selected_ = 0;
  int scrolled_ = 0;
  Feed feed_;
};

}  // namespace
}  // namespace accel::top

void accel_show_top(const accel::top::Source& source, bool colour) {
  accel::top::Top(source, colour).run();
}
