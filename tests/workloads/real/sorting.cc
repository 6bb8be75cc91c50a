// Sorts through a virtual call.
#include <sys/prctl.h>

#include <algorithm>
#include <cstdio>
#include <ctime>
#include <random>
#include <vector>

namespace shop {
struct Job {
    virtual void work() = 0;
};

struct Sorter : Job {
    unsigned least = 0;

    [[gnu::noipa]] void work() override {
        std::vector<unsigned> rows(2000);
        std::generate(rows.begin(), rows.end(), std::mt19937());
        std::sort(rows.begin(), rows.end());
        least = rows[0];
    }
};

[[gnu::noipa]] void repeat(Job &job) {
    for (int turn = 0; turn < 30000; turn++) job.work();
}
}  // namespace shop

int main() {
    shop::Sorter sorter;
    prctl(PR_SET_NAME, "hot");
    shop::repeat(sorter);
    prctl(PR_SET_NAME, "done");
    std::printf("cpu %f\n", double(std::clock()) / CLOCKS_PER_SEC);
}
