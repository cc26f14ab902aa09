/* The RPC server. docs/internals/wire-format.md specifies the messages, all of whose fields are 32-bit words. */
#include "tvmicro_server.h"

#include <string.h>

#include "tvmicro_call.h"
#include "tvmicro_frame.h"
#include "tvmicro_heap.h"
#include "tvmicro_port.h"

#define PROTOCOL_VERSION 1u
#define HEADER_SIZE 5u

enum { HELLO = 1, DESCRIBE, MEMORY, ALLOCATE, FREE, WRITE, READ, FILL, CALL, RESET };
enum { DONE = 0x80, REFUSED, FAULT, STARTED, DAMAGED, BOOTED, NO_SESSION };
enum { BAD_REQUEST = 1, NO_MEMORY, BAD_HANDLE, BAD_RANGE, BAD_COUNT, BAD_PASSING, BAD_DTYPE, BAD_RANK, BAD_EXTENT };

static struct {
    bool open;
    uint32_t sequence; /* of the request that the reply buffer answers */
} session;

static struct {
    const uint8_t *next;
    size_t left;
    bool truncated;
} request;

static size_t reply_size;
static tvmicro_decoder decoder;
static bool can_reset, has_faulted;

static uint32_t take(void)
{
    if (request.left < 4) {
        request.truncated = true;
        return 0;
    }
    request.next += 4;
    request.left -= 4;
    return tvmicro_load32(request.next - 4);
}

static void begin_reply(uint8_t kind)
{
    tvmicro_served.reply[4] = kind;
    reply_size = HEADER_SIZE;
}

static void put(uint32_t word)
{
    tvmicro_store32(tvmicro_served.reply + reply_size, word);
    reply_size += 4;
}

static void put64(uint64_t value)
{
    put((uint32_t)value);
    put((uint32_t)(value >> 32));
}

static void send_reply(uint32_t sequence)
{
    tvmicro_store32(tvmicro_served.reply, sequence);
    tvmicro_encode(tvmicro_served.reply, reply_size, tvmicro_port_write);
}

/* A notice leaves the reply buffer alone, which a retry may yet ask for. */
static void notify(uint32_t sequence, uint8_t kind)
{
    uint8_t message[HEADER_SIZE + TVMICRO_CRC_SIZE];
    tvmicro_store32(message, sequence);
    message[4] = kind;
    tvmicro_encode(message, HEADER_SIZE, tvmicro_port_write);
}

static bool refuse_argument(uint32_t reason, uint32_t argument, uint32_t axis, uint32_t expected, uint32_t found)
{
    begin_reply(REFUSED);
    put(reason), put(argument), put(axis), put(expected), put(found);
    return false;
}

static bool refuse(uint32_t reason)
{
    return refuse_argument(reason, 0, 0, 0, 0);
}

static bool complete(void)
{
    return (!request.truncated && request.left == 0) || refuse(BAD_REQUEST);
}

static bool within(uint32_t offset, size_t count, uint32_t size)
{
    return (offset <= size && count <= size - offset) || refuse(BAD_RANGE);
}

static void hello(void)
{
    tvmicro_heap_reset();
    session.open = true;
    put(PROTOCOL_VERSION), put(tvmicro_served.build_id[0]), put(tvmicro_served.build_id[1]);
    put(tvmicro_served.frame_size), put(tvmicro_port_ticks_per_second()), put(tvmicro_served.description_size);
}

static void read_from(const void *bytes, uint32_t size)
{
    uint32_t offset = take(), count = take();
    if (complete() && within(offset, count, size) && within(HEADER_SIZE, count, tvmicro_served.frame_size)) {
        memcpy(tvmicro_served.reply + HEADER_SIZE, (const uint8_t *)bytes + offset, count);
        reply_size += count;
    }
}

static void measure_memory(void)
{
    uint32_t available, largest;
    tvmicro_heap_measure(&available, &largest);
    put(available), put(largest);
}

static void allocate(void)
{
    uint32_t dtype = take(), rank = 0, shape[TVMICRO_MAX_RANK];
    uint64_t size = dtype & 0xFF;
    for (; request.left != 0 && rank < TVMICRO_MAX_RANK; rank++) {
        shape[rank] = take();
        size = size * shape[rank] > UINT32_MAX ? UINT32_MAX : size * shape[rank];
    }
    if (!complete() || dtype == 0 || dtype > UINT16_MAX) {
        refuse(BAD_REQUEST);
        return;
    }
    tvmicro_array *array = tvmicro_heap_allocate((uint32_t)size, (uint16_t)dtype);
    if (array == NULL) {
        refuse(NO_MEMORY);
        return;
    }
    array->rank = (uint16_t)rank;
    memcpy(array->shape, shape, rank * sizeof *shape);
    put(tvmicro_heap_handle(array));
}

static void write_to(tvmicro_array *array)
{
    uint32_t offset = take();
    if (request.truncated) {
        refuse(BAD_REQUEST);
    } else if (within(offset, request.left, array->size)) {
        memcpy(tvmicro_elements(array) + offset, request.next, request.left);
    }
}

static void fill(tvmicro_array *array)
{
    uint32_t offset = take(), count = take(), byte = take();
    if (complete() && within(offset, count, array->size)) {
        memset(tvmicro_elements(array) + offset, (uint8_t)byte, count);
    }
}

static void use_array(uint8_t kind)
{
    tvmicro_array *array = tvmicro_heap_find(take());
    if (request.truncated || array == NULL) {
        refuse(BAD_HANDLE);
    } else if (kind == WRITE) {
        write_to(array);
    } else if (kind == READ) {
        read_from(tvmicro_elements(array), array->size);
    } else if (kind == FILL) {
        fill(array);
    } else if (complete()) {
        tvmicro_heap_free(array);
    }
}

static bool take_argument(uint32_t index, const tvmicro_parameter *wanted, tvmicro_argument *argument)
{
    bool by_value = take() != 0;
    uint32_t word = take();
    if (by_value != (wanted->rank == TVMICRO_BY_VALUE)) {
        return refuse_argument(BAD_PASSING, index, 0, !by_value, by_value);
    }
    if (by_value) {
        argument->value = (int32_t)word;
        return true;
    }
    tvmicro_array *array = tvmicro_heap_find(word);
    if (array == NULL) {
        return refuse_argument(BAD_HANDLE, index, 0, 0, word);
    }
    if (array->rank != wanted->rank) {
        return refuse_argument(BAD_RANK, index, 0, wanted->rank, array->rank);
    }
    if (array->dtype != wanted->dtype) {
        return refuse_argument(BAD_DTYPE, index, 0, wanted->dtype, array->dtype);
    }
    for (uint32_t axis = 0; axis < array->rank; axis++) {
        if (array->shape[axis] != wanted->shape[axis]) {
            return refuse_argument(BAD_EXTENT, index, axis, wanted->shape[axis], array->shape[axis]);
        }
    }
    argument->array = tvmicro_elements(array);
    return true;
}

static void fence(const tvmicro_function *function, const tvmicro_argument *arguments, bool raised)
{
    for (uint32_t i = 0; i < function->parameter_count; i++) {
        if (function->parameters[i].rank != TVMICRO_BY_VALUE) {
            tvmicro_heap_fence((tvmicro_array *)arguments[i].array - 1, raised);
        }
    }
}

static void check_guards(void)
{
    int32_t offset;
    tvmicro_array *damaged = tvmicro_heap_damage(&offset);
    if (damaged != NULL) {
        tvmicro_fault(&(tvmicro_fault_report){
            .kind = TVMICRO_FAULT_OVERRUN, .status = (uint32_t)offset, .address = tvmicro_heap_handle(damaged)});
    }
}

static void call(void)
{
    static tvmicro_argument arguments[TVMICRO_MAX_ARGUMENTS];
    uint32_t index = take(), number = take(), timeout_ms = take();
    if (request.truncated || request.left % 8 != 0 || index >= tvmicro_served.function_count) {
        refuse(BAD_REQUEST);
        return;
    }
    const tvmicro_function *function = &tvmicro_served.functions[index];
    if (request.left / 8 != function->parameter_count) {
        refuse_argument(BAD_COUNT, 0, 0, function->parameter_count, (uint32_t)(request.left / 8));
        return;
    }
    for (uint32_t i = 0; i < function->parameter_count; i++) {
        if (!take_argument(i, &function->parameters[i], &arguments[i])) {
            return;
        }
    }
    notify(session.sequence, STARTED);
    fence(function, arguments, true);
    tvmicro_measurement measured = tvmicro_call(function->entry, arguments, number, timeout_ms);
    fence(function, arguments, false);
    check_guards();
    put64(measured.ticks), put64(measured.overhead), put(measured.stack);
}

/* A device that cannot reset itself leaves that to the host. */
static void reset(void)
{
    if (can_reset) {
        tvmicro_port_reset();
    }
}

static void execute(uint8_t kind)
{
    begin_reply(DONE);
    switch (kind) {
    case HELLO: hello(); break;
    case DESCRIBE: read_from(tvmicro_served.description, tvmicro_served.description_size); break;
    case MEMORY: measure_memory(); break;
    case ALLOCATE: allocate(); break;
    case FREE:
    case WRITE:
    case READ:
    case FILL: use_array(kind); break;
    case CALL: call(); break;
    case RESET: reset(), refuse(BAD_REQUEST); break;
    default: refuse(BAD_REQUEST);
    }
}

static void handle(uint32_t sequence, uint8_t kind)
{
    uint32_t age = session.sequence - sequence;
    if (session.open && age == 0) {
        send_reply(sequence);
    } else if (session.open && (kind == HELLO ? age < 0x10000u : age < 0x80000000u)) {
        /* An echo of a request that the host is done with. */
    } else if (session.open || kind == HELLO) {
        session.sequence = sequence;
        execute(kind);
        send_reply(sequence);
    } else {
        notify(sequence, NO_SESSION);
    }
}

/* After a fault nothing in memory is trusted, and the one answer is the report. */
static void handle_after_fault(uint32_t sequence, uint8_t kind)
{
    if (kind == RESET) {
        reset();
    }
    send_reply(sequence);
}

static void expect_frame(void)
{
    size_t capacity = tvmicro_served.frame_size + TVMICRO_CRC_SIZE;
    decoder = (tvmicro_decoder){.buffer = tvmicro_served.request, .capacity = capacity};
}

void tvmicro_server_begin(bool port_resets)
{
    can_reset = port_resets;
    expect_frame();
    notify(0, BOOTED);
}

void tvmicro_server_feed(const uint8_t *bytes, size_t count)
{
    const uint8_t *message = decoder.buffer;
    size_t size = 0;
    for (size_t i = 0; i < count; i++) {
        tvmicro_frame frame = tvmicro_decode(&decoder, bytes[i], &size);
        if (frame == TVMICRO_FRAME_OK && size >= HEADER_SIZE) {
            request.next = message + HEADER_SIZE;
            request.left = size - HEADER_SIZE;
            request.truncated = false;
            (has_faulted ? handle_after_fault : handle)(tvmicro_load32(message), message[4]);
        } else if (frame != TVMICRO_FRAME_PENDING) {
            notify(0, DAMAGED);
        }
    }
}

static TVMICRO_NORETURN void serve(void)
{
    static uint8_t chunk[64];
    for (;;) {
        tvmicro_server_feed(chunk, tvmicro_port_read(chunk, sizeof chunk));
    }
}

void tvmicro_fault(const tvmicro_fault_report *report)
{
    tvmicro_port_watchdog(0);
    begin_reply(FAULT);
    put(report->kind), put(report->status), put64(report->pc), put64(report->lr), put64(report->address);
    send_reply(session.sequence);
    has_faulted = true;
    expect_frame();
    serve();
}

void tvmicro_main(void)
{
    tvmicro_server_begin(true);
    serve();
}
