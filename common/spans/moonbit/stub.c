/* What the package needs of C on the native backend. */
#include <time.h>

#include "profpipe_spans.h"

#ifdef _WIN32
#include <windows.h>
#endif

int64_t profpipe_spans_now(void) {
#ifdef _WIN32
    LARGE_INTEGER count, rate;
    QueryPerformanceCounter(&count);
    QueryPerformanceFrequency(&rate);
    return (int64_t)((double)count.QuadPart * 1e9 / (double)rate.QuadPart);
#else
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (int64_t)time.tv_sec * 1000000000 + time.tv_nsec;
#endif
}

int32_t profpipe_spans_is_recorded(void) { return profpipe_recorder() != NULL; }

int32_t profpipe_spans_set(int32_t spans, const uint8_t *name, int32_t len) {
    return (int32_t)profpipe_recorder()((profpipe_span)spans, len < 0 ? NULL : (const char *)name, (size_t)len);
}
