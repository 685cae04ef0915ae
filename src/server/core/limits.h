/* limits.h: the server's limits. docs/reference/api.md states each of them. */
#pragma once

enum {
    CVD_MAX_MODEL_NAME_BYTES = 128,
    CVD_MAX_ENVELOPE_BYTES = 64 << 10, /* a request's JSON without its `data` and white space */
    CVD_MAX_JSON_DEPTH = 32,
    CVD_MAX_NUMBER_BYTES = 128,
    CVD_BODY_BYTES_PER_ELEMENT = 64,     /* a double's digits, on an indented line of their own */
    CVD_MAX_DISCARDED_BYTES = 256 << 20, /* of a refused body, read so that the reply arrives */
    CVD_MAX_COMPRESSED_BYTES = 1 << 30,
    CVD_MAX_WAITING_BYTES = 1 << 30, /* of a request whose model is still to be loaded */
    CVD_MAX_FILES_BYTES = 64 << 20,  /* of the image and .npy files in one request */
    CVD_MAX_BASE64_BYTES = CVD_MAX_FILES_BYTES / 2 * 3, /* with escapes and line ends */
    CVD_MAX_DECODERS = 16, /* threads, each of which may hold one whole image */
    CVD_MAX_CONNECTIONS = 4096,
    CVD_MAX_PROBE_CONNECTIONS = 128,
    CVD_MAX_DEFERRED = 64, /* loads and unloads that wait, and likewise requests for races */
    CVD_MAX_REGIONS = 256,
    CVD_MAX_HANDLE_BYTES = 256, /* of a region of CUDA shared memory */
    CVD_MAX_REQUEST_ID_BYTES = 128,
    /* Holds the headers and one upload chunk. It is cleared after every request, so more would slow
     * small requests, and less would cut large ones into many reads. */
    CVD_CONNECTION_MEMORY_BYTES = 128 << 10,
    /* A client has stalled once it has taken that long over so many bytes. */
    CVD_STALL_MS = 500,
    CVD_STALL_BYTES = 16 << 10,
    CVD_IDLE_TIMEOUT_S = 75, /* longer than the 60 s for which load balancers keep a connection */
};

/* gRPC's own. */
enum {
    CVD_MAX_STREAMS = 1024,    /* of one connection, with the cancelled calls that still run */
    CVD_MAX_GRPC_CALLS = 8192, /* of all connections */
    CVD_MAX_PIPELINED = 256,   /* messages of one stream that have not had their reply */
    CVD_MAX_HEADER_BYTES = 16 << 10,
    CVD_MAX_MESSAGE_BYTES = 0x7fffffff, /* which is protobuf's limit */
    CVD_MESSAGE_BYTES_PER_ELEMENT = 11, /* a negative integer with a tag of its own */
    CVD_MAX_RESETS = 1000,              /* at once, by one client */
    CVD_RESETS_PER_S = 100,
    /* Bytes are taken as they arrive, so only a stream that waits for its replies holds these. */
    CVD_STREAM_WINDOW_BYTES = 16 << 20,
    CVD_CONNECTION_WINDOW_BYTES = 64 << 20,
};
