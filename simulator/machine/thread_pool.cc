#include "simulator/machine/thread_pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cstdlib>
#include <memory>
#include <string_view>
#include <system_error>

#include "visa/native/error.h"

namespace npu {
namespace {

constexpr int kMaxThreads = 1024;
// Waking a thread takes longer than the gap between most phases, so it stays awake this long.
constexpr std::chrono::microseconds kSpinTime(100);

int UsableCpus() {
#ifdef __linux__
  cpu_set_t cpus;
  if (sched_getaffinity(0, sizeof cpus, &cpus) == 0) return CPU_COUNT(&cpus);
#endif
  return std::max(1u, std::thread::hardware_concurrency());
}

int ThreadsFromEnvironment() {
  const char* variable = std::getenv("NPU_THREADS");
  const std::string_view text = variable == nullptr ? "" : variable;
  if (text.empty()) return UsableCpus();
  int threads = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, threads).ptr != end || threads < 1 ||
      threads > kMaxThreads) {
    Fail(ErrorCode::kInvalidArgument, "NPU_THREADS must be a number from 1 to ", kMaxThreads,
         ", not '", text, "'");
  }
  return threads;
}

// Never destroyed, since a launch may still be running while the process exits.
std::atomic<ThreadPool*> shared_pool{nullptr};

}  // namespace

ThreadPool& ThreadPool::Shared() {
  ThreadPool* pool = shared_pool.load();
  if (pool != nullptr) return *pool;
  // A forked child has none of its parent's threads, so it starts afresh.
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { shared_pool.store(nullptr); });
  auto fresh = std::make_unique<ThreadPool>(ThreadsFromEnvironment());
  return shared_pool.compare_exchange_strong(pool, fresh.get()) ? *fresh.release() : *pool;
}

ThreadPool::~ThreadPool() {
  {
    const Lock lock(mutex_);
    stopping_ = true;
    Announce();
  }
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::RunCores(int count, const std::function<void(int)>& task) {
  Run({task, Level::kCores, count});
}

void ThreadPool::ParallelFor(int count, const std::function<void(int)>& task) {
  Run({task, Level::kPieces, count});
}

void ThreadPool::Run(Job job) {
  if (threads_ == 1 || job.count <= 1) {
    for (int i = 0; i < job.count; ++i) job.task(i);
    return;
  }
  Lock lock(mutex_);
  if (!started_) StartWorkers();
  open_.push_back(&job);
  Announce();
  while (job.claimed < job.count) RunOneTask(lock, job, /*is_own=*/true);

  // While it waits, a caller helps only with finer work than its own. So it is never held up for
  // long, and never enters an engine that it is already inside.
  const bool helps = job.level == Level::kCores;
  idle_ += helps;
  HelpUntil(lock, helps ? Level::kPieces : Level::kNone, [&] { return job.finished == job.count; });
  idle_ -= helps;
}

void ThreadPool::StartWorkers() {
  started_ = true;
  try {
    while (static_cast<int>(workers_.size()) < threads_ - 1) {
      workers_.emplace_back([this] {
        Lock lock(mutex_);
        HelpUntil(lock, Level::kCores, [this] { return stopping_; });
      });
    }
  } catch (const std::system_error&) {
    // The host allows no more threads. Results do not depend on how many there are.
    idle_ -= threads_ - 1 - static_cast<int>(workers_.size());
  }
}

template <typename Done>
void ThreadPool::HelpUntil(Lock& lock, Level level, Done done) {
  while (!done()) {
    const auto found =
        std::find_if(open_.begin(), open_.end(), [&](Job* job) { return job->level <= level; });
    if (found == open_.end()) {
      AwaitNews(lock);
    } else {
      --idle_;
      RunOneTask(lock, **found, /*is_own=*/false);
      ++idle_;
    }
  }
}

// The caller works from the front and its helpers from the back. So a core tends to keep its thread
// from one round to the next, and its SRAM stays in that thread's caches.
void ThreadPool::RunOneTask(Lock& lock, Job& job, bool is_own) {
  const int index = is_own ? job.claimed - job.helped : job.count - ++job.helped;
  ++job.claimed;
  if (job.claimed == job.count) open_.erase(std::find(open_.begin(), open_.end(), &job));
  lock.unlock();
  job.task(index);
  lock.lock();
  if (++job.finished == job.count) Announce();
}

void ThreadPool::Announce() {
  ++news_;
  wake_.notify_all();
}

void ThreadPool::AwaitNews(Lock& lock) {
  const uint64_t seen = news_;
  lock.unlock();
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (news_ == seen && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
  lock.lock();
  wake_.wait(lock, [&] { return news_ != seen; });
}

}  // namespace npu
