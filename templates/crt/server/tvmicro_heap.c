#include "tvmicro_heap.h"

#include <string.h>

#include "tvmicro_port.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

#define MAX_REGIONS 4u
#define ALIGNMENT 16u
#define TAIL 32u
#define OVERHEAD ((uint32_t)sizeof(tvmicro_array) + TAIL)

typedef struct {
    uint8_t *start;
    uint32_t size;
    uint32_t first_handle; /* handles count bytes through all the regions */
} region;

static region regions[MAX_REGIONS + 1]; /* the one after the last is empty */

static tvmicro_array *first_in(const region *r)
{
    return (tvmicro_array *)(void *)r->start;
}

static const region *region_of(const tvmicro_array *block)
{
    const region *r = regions;
    while ((uintptr_t)block - (uintptr_t)r->start >= r->size) {
        r++;
    }
    return r;
}

static uint32_t room_from(const tvmicro_array *block)
{
    const region *r = region_of(block);
    return r->size - (uint32_t)((const uint8_t *)block - r->start);
}

static tvmicro_array *neighbour(tvmicro_array *block)
{
    return block->span < room_from(block) ? (tvmicro_array *)(void *)((uint8_t *)block + block->span) : NULL;
}

static tvmicro_array *after(tvmicro_array *block)
{
    return neighbour(block) != NULL ? neighbour(block) : first_in(region_of(block) + 1);
}

/* It differs from byte to byte, so that no constant can be stored over two of them unseen. */
static uint8_t guard_byte(uint32_t index)
{
    return (uint8_t)(0xA5u + 29u * index);
}

static uint32_t tail_size(const tvmicro_array *array)
{
    return (0u - array->size) % ALIGNMENT + TAIL;
}

static void set_guard(uint8_t *guard, uint32_t size)
{
    for (uint32_t i = 0; i < size; i++) {
        guard[i] = guard_byte(i);
    }
}

static uint32_t intact_bytes(const uint8_t *guard, uint32_t size)
{
    uint32_t i = 0;
    while (i < size && guard[i] == guard_byte(i)) {
        i++;
    }
    return i;
}

static void make_free(tvmicro_array *block, uint32_t span)
{
    block->span = span;
    block->dtype = 0;
}

void tvmicro_heap_reset(void)
{
    region *r = regions;
    uint8_t *memory;
    uint32_t handle = 0;
    size_t size;
    for (unsigned i = 0; i < MAX_REGIONS && (memory = tvmicro_port_heap(i, &size)) != NULL; i++) {
        size_t skipped = (0u - (uintptr_t)memory) % ALIGNMENT;
        if (size >= skipped + OVERHEAD) {
            *r = (region){memory + skipped, (uint32_t)(size - skipped) / ALIGNMENT * ALIGNMENT, handle};
            make_free(first_in(r), r->size);
            handle += r++->size;
        }
    }
}

tvmicro_array *tvmicro_heap_allocate(uint32_t size, uint16_t dtype)
{
    tvmicro_array *block = first_in(regions);
    while (block != NULL && (block->dtype != 0 || block->span - OVERHEAD < size)) {
        block = after(block);
    }
    if (block == NULL) {
        return NULL;
    }
    block->size = size;
    block->dtype = dtype;
    uint32_t span = (uint32_t)sizeof *block + size + tail_size(block), spare = block->span - span;
    if (spare >= OVERHEAD) {
        block->span = span;
        make_free(after(block), spare);
    }
    set_guard(block->guard, sizeof block->guard);
    memset(tvmicro_elements(block), 0, size);
    set_guard(tvmicro_elements(block) + size, tail_size(block));
    return block;
}

void tvmicro_heap_free(tvmicro_array *array)
{
    array->dtype = 0;
    for (tvmicro_array *block = first_in(regions); block != NULL; block = after(block)) {
        while (block->dtype == 0 && neighbour(block) != NULL && neighbour(block)->dtype == 0) {
            block->span += neighbour(block)->span;
        }
    }
}

void tvmicro_heap_measure(uint32_t *available, uint32_t *largest)
{
    *available = *largest = 0;
    for (tvmicro_array *block = first_in(regions); block != NULL; block = after(block)) {
        if (block->dtype == 0) {
            *available += block->span;
            *largest = block->span - OVERHEAD > *largest ? block->span - OVERHEAD : *largest;
        }
    }
}

uint32_t tvmicro_heap_handle(const tvmicro_array *array)
{
    const region *r = region_of(array);
    return r->first_handle + (uint32_t)((const uint8_t *)array - r->start);
}

tvmicro_array *tvmicro_heap_find(uint32_t handle)
{
    tvmicro_array *block = first_in(regions);
    while (block != NULL && tvmicro_heap_handle(block) < handle) {
        block = after(block);
    }
    return block != NULL && tvmicro_heap_handle(block) == handle && block->dtype != 0 ? block : NULL;
}

static bool plausible(const tvmicro_array *block)
{
    return block->span >= OVERHEAD && block->span % ALIGNMENT == 0 && block->span <= room_from(block) &&
           (block->dtype == 0 || (block->size <= block->span - OVERHEAD && block->rank <= TVMICRO_MAX_RANK));
}

tvmicro_array *tvmicro_heap_damage(int32_t *offset)
{
    tvmicro_array *previous = NULL;
    for (tvmicro_array *block = first_in(regions); block != NULL; block = after(block)) {
        if (!plausible(block)) { /* a store jumped the guard and hit this header */
            tvmicro_array *blamed = previous != NULL ? previous : block;
            *offset = (int32_t)((uint8_t *)block - tvmicro_elements(blamed));
            return blamed;
        }
        if (block->dtype == 0) {
            continue;
        }
        uint32_t before = intact_bytes(block->guard, sizeof block->guard);
        uint32_t behind = intact_bytes(tvmicro_elements(block) + block->size, tail_size(block));
        if (before < sizeof block->guard || behind < tail_size(block)) {
            *offset = (int32_t)(behind < tail_size(block) ? block->size + behind : before - sizeof block->guard);
            return block;
        }
        previous = block;
    }
    return NULL;
}

void tvmicro_heap_fence(tvmicro_array *array, bool raised)
{
#ifdef __SANITIZE_ADDRESS__
    void (*mark)(const volatile void *, size_t) = raised ? __asan_poison_memory_region : __asan_unpoison_memory_region;
    mark(array->guard, sizeof array->guard);
    mark(tvmicro_elements(array) + array->size, tail_size(array));
#else
    (void)array, (void)raised;
#endif
}
