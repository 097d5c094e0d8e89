// Times itself for about $PERFWATCH_SECONDS, and writes the times to $PERFWATCH_RESULT.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <thread>
#include <vector>

using Clock = std::chrono::steady_clock;
using Times = std::vector<double>;

double ms_since(Clock::time_point start) {
    // On a GPU, wait for its work first: cudaStreamSynchronize(stream).
    return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

std::ostream& operator<<(std::ostream& out, const Times& times) {
    for (size_t i = 0; i < times.size(); ++i) out << (i ? "," : "[") << times[i];
    return out << "]";
}

int main() {
    const char* seconds = std::getenv("PERFWATCH_SECONDS");
    const char* result = std::getenv("PERFWATCH_RESULT");
    const char* rate_hz = std::getenv("PERFWATCH_RATE_HZ");
    const double length_ms = 1000 * std::atof(seconds ? seconds : "1");

    std::vector<float> scores(50000);
    Times latency, score, rank;
    const auto began = Clock::now();
    do {
        // At a rate, the latency counts from when the work was due.
        const std::chrono::nanoseconds since(rate_hz ? std::llround(1e9 * latency.size() / std::atof(rate_hz)) : 0);
        const auto due = rate_hz ? began + since : Clock::now();
        std::this_thread::sleep_until(due);

        const auto start = Clock::now();
        for (size_t i = 0; i < scores.size(); ++i) scores[i] = std::sin(0.37f * i);
        score.push_back(ms_since(start));

        const auto scored = Clock::now();
        std::partial_sort(scores.begin(), scores.begin() + 10, scores.end());
        rank.push_back(ms_since(scored));
        latency.push_back(ms_since(due));
    } while (ms_since(began) < length_ms);

    std::ofstream file(result ? result : "/dev/stdout");
    file << R"({"latency_ms": )" << latency << R"(, "stages": {"score": )" << score << R"(, "rank": )" << rank
         << "}}\n";
}
