/* Something to compile, in the manner of a kernel's file: many headers, macros and small functions. */
#include <linux/bpf.h>
#include <linux/fs.h>
#include <linux/if_link.h>
#include <linux/perf_event.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct node {
    struct node *next;
    uint64_t key;
    struct perf_event_attr value;
};

#define TABLE(bits)                                                                \
    static struct node *table##bits[1 << bits];                                    \
    static __attribute__((noinline)) struct node *swap##bits(struct node *fresh)   \
    {                                                                              \
        struct node **place = &table##bits[fresh->key * 2654435761u % (1 << bits)]; \
        while (*place && (*place)->key != fresh->key)                              \
            place = &(*place)->next;                                               \
        struct node *old = *place;                                                 \
        if (old && memcmp(&old->value, &fresh->value, sizeof old->value) == 0)     \
            return fresh;                                                          \
        fresh->next = old ? old->next : NULL;                                      \
        *place = fresh;                                                            \
        return old;                                                                \
    }

#define EACH(DO) DO(1) DO(2) DO(3) DO(4) DO(5) DO(6) DO(7) DO(8) DO(9) DO(10) DO(11) DO(12)
#define CASE(bits) \
    case bits:     \
        return swap##bits(fresh);

EACH(TABLE)

struct node *ENTRY(int size, struct node *fresh)
{
    switch (size) {
        EACH(CASE)
    }
    return NULL;
}
