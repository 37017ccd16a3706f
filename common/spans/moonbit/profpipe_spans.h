/* Marks spans for native-sample and native-alloc. With no recorder, a mark costs two tests.
 *
 *     profpipe_span outer = profpipe_begin("parse");
 *     parse(text);
 *     profpipe_end(outer);
 */
#ifndef PROFPIPE_SPANS_H
#define PROFPIPE_SPANS_H
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* The spans that are open on a thread. */
typedef uint32_t profpipe_span;
typedef profpipe_span (*profpipe_mark)(profpipe_span, const char *, size_t);

#if defined(__linux__) && defined(__GNUC__) && !defined(__TINYC__)
#include <dlfcn.h>
#include <stdio.h>
#include <sys/auxv.h>
/* native-alloc has loaded its library, and native-sample names one. A static program has no loader. */
static inline profpipe_mark profpipe_recorder(void) {
    static intptr_t known = -1;
    intptr_t found = __atomic_load_n(&known, __ATOMIC_ACQUIRE);
    if (found == -1) {
        const char *path = getauxval(AT_BASE) ? getenv("PROFPIPE_SPANS") : NULL;
        void *library = path && *path == '/' ? dlopen(path, RTLD_NOW) : NULL;
        found = path ? (intptr_t)dlsym(library, "profpipe_mark_v1") : 0;
        if (path && !found) fprintf(stderr, "profpipe_spans: samples get no labels: %s\n", dlerror());
        __atomic_store_n(&known, found, __ATOMIC_RELEASE);
    }
    return (profpipe_mark)found;
}

/* The program may give up the right to reach its recorder before its first span. */
__attribute__((constructor)) static void profpipe_connect(void) {
    if (profpipe_recorder()) profpipe_recorder()(UINT32_MAX - 1, NULL, 0);
}
#else
static inline profpipe_mark profpipe_recorder(void) { return NULL; }
#endif

static inline profpipe_span profpipe_begin(const char *name) {
    return profpipe_recorder() ? profpipe_recorder()(UINT32_MAX - 1, name, strlen(name)) : 0;
}

/* Ends the span whose profpipe_begin returned `outer`, and any that are still open inside it. */
static inline void profpipe_end(profpipe_span outer) {
    if (profpipe_recorder()) profpipe_recorder()(outer, NULL, 0);
}
#endif
