/* The floor of the module API: commands that make the calls a job needs, and do nothing else.
 *
 * FLOOR.ZEROS key item...  reads each item, and answers 0 for it.
 * FLOOR.GET key            reads a string and its expiry, and answers with the string.
 * FLOOR.FILTER 1|0         turns on a command filter that makes GET of "key:..." a FLOOR.GET. */
#include <stddef.h>
#include <string.h>

typedef int (*Handler)(void *, void **, int);

#define API(X)                                                                  \
    X(void, SetModuleAttribs, void *, const char *, int, int)                   \
    X(int, CreateCommand, void *, const char *, Handler, const char *, int, int, int) \
    X(void *, CreateString, void *, const char *, size_t)                       \
    X(void, RetainString, void *, void *)                                       \
    X(const char *, StringPtrLen, void *, size_t *)                             \
    X(void *, OpenKey, void *, void *, int)                                     \
    X(void, CloseKey, void *)                                                   \
    X(long long, GetAbsExpire, void *)                                          \
    X(char *, StringDMA, void *, size_t *, int)                                 \
    X(int, ReplyWithArray, void *, long)                                        \
    X(int, ReplyWithLongLong, void *, long long)                                \
    X(int, ReplyWithStringBuffer, void *, const char *, size_t)                 \
    X(void *, RegisterCommandFilter, void *, void (*)(void *), int)             \
    X(int, UnregisterCommandFilter, void *, void *)                             \
    X(void *, CommandFilterArgGet, void *, int)                                 \
    X(int, CommandFilterArgReplace, void *, int, void *)

#define DECLARE(result, name, ...) static result (*name)(__VA_ARGS__);
API(DECLARE)

enum { READ = 1 };
static void *stand_in, *filter;

static int zeros(void *ctx, void **argv, int argc) {
    ReplyWithArray(ctx, argc - 2);
    for (int i = 2; i < argc; i++) {
        size_t length;
        StringPtrLen(argv[i], &length);
        ReplyWithLongLong(ctx, 0);
    }
    return 0;
}

static int get(void *ctx, void **argv, int argc) {
    size_t length;
    void *key = OpenKey(ctx, argv[1], READ);
    const char *value = StringDMA(key, &length, READ);
    GetAbsExpire(key);
    ReplyWithStringBuffer(ctx, value, length);
    CloseKey(key);
    return 0;
}

static int starts_with(void *command, int position, const char *start) {
    size_t length;
    const char *word = StringPtrLen(CommandFilterArgGet(command, position), &length);
    return length >= strlen(start) && !memcmp(word, start, strlen(start));
}

static void rename_get(void *command) {
    if (starts_with(command, 0, "GET") && starts_with(command, 1, "key:")) {
        RetainString(NULL, stand_in);
        CommandFilterArgReplace(command, 0, stand_in);
    }
}

static int set_filter(void *ctx, void **argv, int argc) {
    if (filter) UnregisterCommandFilter(ctx, filter);
    filter = *StringPtrLen(argv[1], NULL) == '1' ? RegisterCommandFilter(ctx, rename_get, 0) : NULL;
    return ReplyWithLongLong(ctx, 1);
}

int RedisModule_OnLoad(void *ctx, void **argv, int argc) {
    /* A context begins with the function through which a module finds all the others. */
    int (*find)(const char *, void *) = *(void **)ctx;
#define FIND(result, name, ...) find("RedisModule_" #name, &name);
    API(FIND)
    SetModuleAttribs(ctx, "floor", 1, 1);
    stand_in = CreateString(NULL, "floor.get", strlen("floor.get"));
    return CreateCommand(ctx, "floor.zeros", zeros, "readonly", 1, 1, 1) ||
           CreateCommand(ctx, "floor.get", get, "readonly fast", 1, 1, 1) ||
           CreateCommand(ctx, "floor.filter", set_filter, "", 0, 0, 0);
}
