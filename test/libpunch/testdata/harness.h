#define _POSIX_C_SOURCE 200809L
#include <arpa/inet.h>
#include <pthread.h>
#include <punch.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

static const char *url, *scratch;
static char data[PUNCH_MAX_EVENT], text[PUNCH_PROPERTY_SIZE];
static punch_event event = {.size = sizeof event};

#define FAIL(...) (printf("%s:%d: ", __FILE__, __LINE__), printf(__VA_ARGS__), printf(" (last error: %s)\n", punch_last_error()), exit(1))
#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s", #condition))
#define IS(call, expected) do { long long got = (call); if (got != (long long)(expected)) FAIL("%s is %lld, expected %s", #call, got, #expected); } while (0)
#define OK(call) IS(call, PUNCH_OK)
#define SAME(got, expected) (strcmp(got, expected) == 0 ? (void)0 : FAIL("%s is \"%s\", expected \"%s\"", #got, got, expected))
#define HAS(got, part) (strstr(got, part) ? (void)0 : FAIL("%s is \"%s\", which lacks \"%s\"", #got, got, part))

/* Each try but the first takes at least a millisecond, so this gives up after a minute or more. */
#define UNTIL(condition) for (int tries = 0; !(condition); nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL)) if (++tries > 60000) FAIL("never %s", #condition)

/* Skips events up to one of this type. Anything that ends meanwhile is a failure. */
#define AWAIT(root, expected_type) UNTIL(skip_to(root, PUNCH_EVENT_##expected_type, __LINE__))
#define AWAIT_END(root, code) do { AWAIT(root, ENDED); if (event.error != (code)) FAIL("ended with %d: %s", event.error, data); } while (0)

static int skip_to(punch_handle root, int32_t type, int line) {
    int32_t polled;
    while ((polled = punch_poll(root, &event, data, sizeof data)) > 0 && event.type != type) {
        if (event.type == PUNCH_EVENT_ENDED) FAIL("at line %d: %s", line, data);
    }
    if (polled < 0) FAIL("at line %d: poll is %d", line, polled);
    return polled;
}
