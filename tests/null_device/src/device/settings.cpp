// The lock, the settings and the log.
#include <unistd.h>

#include <cstdio>

#include "device.h"

namespace null_device {

static auto &mutex = *new std::recursive_mutex;

Lock::Lock() { mutex.lock(); }
Lock::~Lock() { mutex.unlock(); }

// Settings are environment variables, read at each use, so that a test can change them as it runs.
std::string setting(const char *variable, const char *otherwise) {
    const char *value = getenv(variable);
    return value ? value : otherwise;
}

int setting(const char *variable, int otherwise) {
    const char *value = getenv(variable);
    return value ? atoi(value) : otherwise;
}

void log(const std::string &message) {
    std::string path = setting("NULL_DEVICE_LOG", "");
    if (FILE *file = path.empty() ? nullptr : fopen(path.c_str(), "a")) {
        fprintf(file, "[null device, process %d] %s\n", getpid(), message.c_str());
        fclose(file);
    }
}

}  // namespace null_device

// build.py gives every function that is not written here a stub, which calls this.
extern "C" void null_device_stub_called(const char *name) {
    Lock lock;
    static auto &seen = *new std::set<const char *>;
    if (seen.insert(name).second) null_device::log(std::string("a stub did nothing: ") + name);
}
