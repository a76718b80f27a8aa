// Whom a job is handed to.

#include "test/unit/Models.h"

#include "driver/Call.h"
#include "runtime/Pool.h"

#include <atomic>
#include <thread>

namespace kerf::test {
namespace {

using namespace std::chrono_literals;

/// The threads that came to a job of `count`, as bits.
uint64_t attendanceOf(Pool *pool, int32_t count) {
  struct Job {
    int32_t count;
    std::atomic<uint64_t> came;
  } job{count};
  auto work = [](void *argument, int32_t thread) {
    auto &[count, came] = *static_cast<Job *>(argument);
    came |= uint64_t(1) << thread;
    if (thread != 0)
      return;
    for (int tries = 0; tries < 60000 && std::popcount(came.load()) < count;
         ++tries)
      std::this_thread::sleep_for(1ms);
    std::this_thread::sleep_for(5ms); // For any that should not come.
  };
  kerfPoolRun(pool, work, &job, count);
  return job.came;
}

TEST(Pool, WakesJustThoseThatAreInvited) {
  Pool *pool = kerfPoolOpen(40);
  for (int32_t count : {2, 40, 1, 34, 3})
    EXPECT_EQ(attendanceOf(pool, count), (uint64_t(1) << count) - 1);
  kerfPoolClose(pool);
}

using HandOff = ModelTest;

TEST_F(HandOff, FollowsTheTasks) {
  Target target = valueOf(Target::forArch("native"));
  Problem problem = problemOf(input({3, 2048}) + 1, target);
  applySchedule(problem.kernel, problem,
                {"loops", {{"lanes", 4}, {"grain", 2048}}});
  std::vector<int32_t> counts;
  auto record = [](void *user, void (*work)(void *, int32_t), void *argument,
                   int32_t count) {
    static_cast<std::vector<int32_t> *>(user)->push_back(count);
    for (int32_t share = 0; share < count; ++share)
      work(argument, share);
  };
  auto library =
      valueOf(Library::open(link(*module, target).path(), 32, record, &counts));
  Call call = valueOf(prepareSampleCall(*library, {}, {}, &context));
  ASSERT_EQ(messageOf(call.run()), "");
  EXPECT_THAT(counts, testing::ElementsAre(3));
}

} // namespace
} // namespace kerf::test
