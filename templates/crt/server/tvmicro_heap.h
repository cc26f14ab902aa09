/* Device arrays. Each is a header, guard bytes, the elements, and more guard bytes. */
#ifndef TVMICRO_HEAP_H
#define TVMICRO_HEAP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TVMICRO_MAX_RANK 8u

typedef struct {
    uint32_t span;  /* bytes from this header to the next */
    uint32_t size;  /* bytes of elements */
    uint16_t dtype; /* zero in a free block */
    uint16_t rank;
    uint32_t shape[TVMICRO_MAX_RANK];
    uint8_t guard[20];
} tvmicro_array;

/* Frees everything. */
void tvmicro_heap_reset(void);

/* Zeroed elements at a multiple of 16, or NULL. The caller fills in the rank and the shape. */
tvmicro_array *tvmicro_heap_allocate(uint32_t size, uint16_t dtype);
void tvmicro_heap_free(tvmicro_array *array);

/* Bytes that no array takes, and the size of the largest array that fits. */
void tvmicro_heap_measure(uint32_t *available, uint32_t *largest);

uint32_t tvmicro_heap_handle(const tvmicro_array *array);

/* NULL unless the handle is that of a live array. */
tvmicro_array *tvmicro_heap_find(uint32_t handle);

/* The first array with a changed guard byte, and that byte's offset from the elements. NULL if all are intact. */
tvmicro_array *tvmicro_heap_damage(int32_t *offset);

/* Under AddressSanitizer, makes even reading an array's guards an error. */
void tvmicro_heap_fence(tvmicro_array *array, bool raised);

static inline uint8_t *tvmicro_elements(tvmicro_array *array)
{
    return (uint8_t *)(array + 1);
}

#endif
