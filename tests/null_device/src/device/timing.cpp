// Made-up durations. None was measured. They depend only on the work, and grow with it roughly as on a large GPU.
#include <unistd.h>

#include <ctime>

#include "device.h"

namespace null_device {

constexpr double MEMORY_BYTES_PER_NS = 2400, LINK_BYTES_PER_NS = 200;
constexpr double TENSOR_CORE_FLOPS_PER_NS = 600'000, PLAIN_FLOPS_PER_NS = 45'000;

// Kineto's change of clock can move a duration by a nanosecond. From round numbers, make_samples.py can undo that.
static uint64_t in_tens(double ns) { return uint64_t(ns / 10) * 10; }

uint64_t now() {
    timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return time.tv_sec * 1'000'000'000ull + time.tv_nsec;
}

void wait_until(uint64_t time) {
    constexpr uint64_t TOO_SHORT_TO_SLEEP = 100'000;
    for (uint64_t current = now(); current < time; current = now()) {
        if (time - current > TOO_SHORT_TO_SLEEP) usleep((time - current) / 1000);
    }
}

uint64_t kernel_ns(const Function &function, dim3 grid, dim3 block, void **arguments) {
    // torch.cuda._sleep(cycles) takes a nanosecond a cycle.
    if (arguments && strstr(function.name, "spin_kernel")) return *static_cast<int64_t *>(arguments[0]);

    constexpr double BYTES_PER_THREAD = 32;
    const double threads = double(grid.x) * grid.y * grid.z * block.x * block.y * block.z;
    const uint64_t fixed_cost = 1200 + strlen(function.name) % 12 * 100;  // So that different kernels differ.
    return in_tens(fixed_cost + threads * BYTES_PER_THREAD / MEMORY_BYTES_PER_NS);
}

uint64_t transfer_ns(size_t bytes) { return in_tens(1300 + 2 * bytes / MEMORY_BYTES_PER_NS); }

// Limited by arithmetic or by memory, whichever takes longer.
uint64_t matmul_ns(double m, double n, double k, double batch, int element_size) {
    const double arithmetic = 2 * m * n * k / (element_size <= 2 ? TENSOR_CORE_FLOPS_PER_NS : PLAIN_FLOPS_PER_NS);
    const double memory = (m * k + k * n + m * n) * element_size / MEMORY_BYTES_PER_NS;
    return in_tens(2500 + batch * std::max(arithmetic, memory));
}

uint64_t collective_ns(size_t bytes) { return in_tens(8000 + bytes / LINK_BYTES_PER_NS); }

}  // namespace null_device
