/* Loads the module that SHIM_MODULE names, and stands between it and the server's API.
 *
 * SHIM_HIDE names a function that the server is to lack, and SHIM_VERSION the version that it is to report.
 * SHIM.BREAK takes a function away from the running module, which then panics where it calls it.
 * SHIM.MEND gives it back. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

typedef int (*GetApi)(const char *, void *);
typedef int (*Handler)(void *, void **, int);

static GetApi get_api;
static struct { const char *name; void **slot; } given[1024];
static int count;
static void **broken, *whole;

static int version(void) { return (int)strtol(getenv("SHIM_VERSION"), NULL, 16); }

static int find(const char *name, void *slot) {
    const char *hidden = getenv("SHIM_HIDE");
    if (hidden && !strcmp(name, hidden)) return 1;
    given[count].name = name;
    given[count++].slot = slot;
    if (!getenv("SHIM_VERSION") || strcmp(name, "RedisModule_GetServerVersion")) return get_api(name, slot);
    *(int (**)(void))slot = version;
    return 0;
}

static int mend(void *ctx, void **argv, int argc) {
    int (*reply)(void *, long long);
    (void)argv, (void)argc;
    get_api("RedisModule_ReplyWithLongLong", &reply);
    if (broken) *broken = whole;
    broken = NULL;
    return reply(ctx, 1);
}

static int break_function(void *ctx, void **argv, int argc) {
    const char *(*text)(void *, size_t *);
    get_api("RedisModule_StringPtrLen", &text);
    mend(ctx, argv, argc);
    for (int i = 0; i < count && !broken; i++) {
        if (strcmp(given[i].name, text(argv[1], NULL))) continue;
        broken = given[i].slot;
        whole = *broken;
        *broken = NULL;
    }
    return 0;
}

int RedisModule_OnLoad(void *ctx, void **argv, int argc) {
    int (*create)(void *, const char *, Handler, const char *, int, int, int);
    Handler on_load = (Handler)dlsym(dlopen(getenv("SHIM_MODULE"), RTLD_NOW), "RedisModule_OnLoad");
    /* A context begins with the function through which a module finds all the others. */
    get_api = *(GetApi *)ctx;
    *(GetApi *)ctx = find;
    get_api("RedisModule_CreateCommand", &create);
    return on_load(ctx, argv, argc) || create(ctx, "shim.break", break_function, "", 0, 0, 0) ||
           create(ctx, "shim.mend", mend, "", 0, 0, 0);
}
