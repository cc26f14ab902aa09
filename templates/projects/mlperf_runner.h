/* What the MLPerf Tiny runner's protocol needs from a benchmark. */
#ifndef MLPERF_RUNNER_H
#define MLPERF_RUNNER_H

#include <stddef.h>
#include <stdint.h>

typedef struct {
    const char *vendor;
    const char *model; /* kws01, ic01, vww01 or ad01 */
    uint8_t *sample;   /* where the runner's bytes go */
    size_t sample_size;
    void (*prepare)(void); /* turns the sample into the model's input */
    void (*infer)(void);
    float (*result)(int index);
    int result_count;
} mlperf_benchmark;

/* Answers the runner for ever. */
void mlperf_serve(const mlperf_benchmark *benchmark);

#endif
