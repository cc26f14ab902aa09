/* The serial protocol of MLCommons' MLPerf Tiny runner, in its performance and accuracy modes. */
#include "mlperf_runner.h"

#include <stdbool.h>
#include <string.h>

#include "tvmicro_port.h"
#include "tvmicro_print.h"

#define LONGEST_COMMAND 80
#define SPACES " \t\r\n"

static const char digits[] = "0123456789abcdef";
static const mlperf_benchmark *benchmark;
static size_t expected, loaded;
static bool has_results;

static void line(const char *text)
{
    print_text(text);
    print_text("\r\n");
}

static void line_with(const char *before, int64_t number, const char *after)
{
    print_text(before);
    print_integer(number);
    line(after);
}

static void bracketed(const char *before, const char *text)
{
    print_text(before);
    print_text(text);
    line("]");
}

static void timestamp(void)
{
    line_with("m-lap-us-", (int64_t)ticks_in(tvmicro_port_ticks(), 1000000), "");
}

/* Cuts the next word off `rest`. It is empty at the end. */
static const char *next_word(char **rest)
{
    char *word = *rest + strspn(*rest, SPACES);

    *rest = word + strcspn(word, SPACES);
    if (**rest != '\0') {
        *(*rest)++ = '\0';
    }
    return word;
}

/* -1 if the word is no number. */
static int32_t number(const char *word, int32_t if_empty)
{
    int32_t value = 0;

    if (*word == '\0') {
        return if_empty;
    }
    if (strlen(word) > 9 || word[strspn(word, "0123456789")] != '\0') {
        return -1;
    }
    while (*word != '\0') {
        value = value * 10 + (*word++ - '0');
    }
    return value;
}

static void expect(int32_t size)
{
    expected = loaded = 0;
    if (size < 1 || (size_t)size > benchmark->sample_size) {
        line_with("e-[db load needs a size from 1 to ", (int64_t)benchmark->sample_size, "]");
        return;
    }
    expected = (size_t)size;
    line_with("m-[Expecting ", size, " bytes]");
}

static int digit(char character)
{
    return character <= '9' ? character - '0' : (character | 0x20) - 'a' + 10;
}

static void append(const char *hex)
{
    size_t length = strlen(hex);

    if (length == 0 || length % 2 != 0 || strspn(hex, "0123456789abcdefABCDEF") != length) {
        line("e-[db needs load, print, or two hex digits for each byte]");
    } else if (loaded == expected) {
        line("e-[No bytes are expected: send db load first]");
    } else {
        for (; *hex != '\0' && loaded < expected; hex += 2) {
            benchmark->sample[loaded++] = (uint8_t)(digit(hex[0]) << 4 | digit(hex[1]));
        }
        if (loaded == expected) {
            line("m-load-done");
        }
    }
}

static void print_sample(void)
{
    for (size_t i = 0; i < expected; i++) {
        print_text(i % 8 == 0 ? "m-buffer-" : "-");
        print_text((char[]){digits[benchmark->sample[i] >> 4], digits[benchmark->sample[i] & 15], '\0'});
        if (i % 8 == 7 || i + 1 == expected) {
            line("");
        }
    }
}

static void print_results(void)
{
    if (!has_results) {
        line("e-[There are no results before infer]");
        return;
    }
    for (int i = 0; i < benchmark->result_count; i++) {
        print_text(i == 0 ? "m-results-[" : ",");
        print_float(benchmark->result(i), 3);
    }
    line("]");
}

static void infer(int32_t runs, int32_t warm_ups)
{
    if (runs < 1 || warm_ups < 0) {
        line("e-[infer needs at least 1 run and at least 0 warm-ups]");
        return;
    }
    if (loaded != benchmark->sample_size) {
        line_with("e-[The model needs a sample of ", (int64_t)benchmark->sample_size, " bytes]");
        return;
    }
    benchmark->prepare();
    line_with("m-warmup-start-", warm_ups, "");
    while (warm_ups-- > 0) {
        benchmark->infer();
    }
    line("m-warmup-done");
    line_with("m-infer-start-", runs, "");
    timestamp();
    while (runs-- > 0) {
        benchmark->infer();
    }
    timestamp();
    line("m-infer-done");
    has_results = true;
    print_results();
}

static void obey(char *rest)
{
    const char *command = next_word(&rest);
    const char *first = next_word(&rest);
    const char *second = next_word(&rest);

    if (strcmp(command, "name") == 0) {
        bracketed("m-name-dut-[", benchmark->vendor);
    } else if (strcmp(command, "profile") == 0) {
        line("m-profile-[ULPMark for tinyML Firmware V0.0.1]");
        bracketed("m-model-[", benchmark->model);
    } else if (strcmp(command, "timestamp") == 0) {
        timestamp();
    } else if (strcmp(command, "db") == 0) {
        if (strcmp(first, "load") == 0) {
            expect(number(second, -1));
        } else if (strcmp(first, "print") == 0) {
            print_sample();
        } else {
            append(first);
        }
    } else if (strcmp(command, "infer") == 0) {
        infer(number(first, 1), number(second, 10));
    } else if (strcmp(command, "results") == 0) {
        print_results();
    } else if (strcmp(command, "help") == 0) {
        line("End each command with a percent sign:");
        line("name, profile, timestamp, db load N, db HEX, db print, infer RUNS WARM_UPS, results");
    } else if (*command != '\0') {
        bracketed("e-[Unknown command: ", command);
    }
}

/* False if the command was too long. */
static bool read_command(char command[LONGEST_COMMAND + 1])
{
    size_t length = 0;
    bool whole = true;

    for (uint8_t byte; tvmicro_port_read(&byte, 1), byte != '%';) {
        if (length == LONGEST_COMMAND) {
            whole = false;
        } else if (byte != '\0') { /* opening a port can put one on the line */
            command[length++] = (char)byte;
        }
    }
    command[length] = '\0';
    return whole;
}

void mlperf_serve(const mlperf_benchmark *served)
{
    char command[LONGEST_COMMAND + 1];

    benchmark = served;
    line("m-timestamp-mode-performance");
    timestamp();
    line("m-init-done");
    for (;;) {
        line("m-ready");
        if (read_command(command)) {
            obey(command);
        } else {
            line_with("e-[A command has at most ", LONGEST_COMMAND, " characters]");
        }
    }
}
