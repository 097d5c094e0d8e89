/* Preloaded into a process, this fails its Nth change to the files under FAULT_DIR.
   FAULT_KIND=kill tears that write and sends SIGKILL. FAULT_KIND=full fails it and all later
   writes, as a full disk does. FAULT_FLAG is created when the fault fires. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static int changes;

static int kills(void) { return strcmp(getenv("FAULT_KIND"), "kill") == 0; }

static int due(const char *path) {
    if (!strstr(path, getenv("FAULT_DIR"))) return 0;
    if (__sync_add_and_fetch(&changes, 1) < atoi(getenv("FAULT_AT"))) return 0;
    close(creat(getenv("FAULT_FLAG"), 0600));
    return 1;
}

static int due_on(int fd) {
    char link[32], path[4096] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return readlink(link, path, sizeof path - 1) > 0 && due(path);
}

static int fail(void) {
    if (kills()) kill(getpid(), SIGKILL);
    errno = ENOSPC;
    return -1;
}

ssize_t write(int fd, const void *data, size_t size) {
    if (!due_on(fd)) return REAL(write)(fd, data, size);
    REAL(write)(fd, data, size / 2);
    return fail();
}

/* The kernel copies whole pages, so a write in place tears between them. */
ssize_t pwrite64(int fd, const void *data, size_t size, off64_t at) {
    if (!due_on(fd)) return REAL(pwrite64)(fd, data, size, at);
    REAL(pwrite64)(fd, data, size / 2 / 4096 * 4096, at);
    return fail();
}

ssize_t pwrite(int fd, const void *data, size_t size, off_t at) { return pwrite64(fd, data, size, at); }
int fsync(int fd) { return due_on(fd) ? fail() : REAL(fsync)(fd); }
int fdatasync(int fd) { return due_on(fd) ? fail() : REAL(fdatasync)(fd); }
int rename(const char *from, const char *to) { return due(to) ? fail() : REAL(rename)(from, to); }
int remove(const char *path) { return kills() && due(path) ? fail() : REAL(remove)(path); }
int unlink(const char *path) { return kills() && due(path) ? fail() : REAL(unlink)(path); }
