/* The build compiles proto/ into a FileDescriptorSet. Neither of its files imports another. */
#include "server/grpc/reflection.h"

#include <descriptors.h>
#include <string.h>

enum { BY_FILE_NAME = 3, BY_SYMBOL = 4, EXTENSION_NUMBERS = 6, SERVICES = 7 }; /* the request's */
enum { ORIGINAL_REQUEST = 2, FILES = 4, NUMBERS = 5, SERVICE_LIST = 6, FAILURE = 7 };
enum { NAME = 1, PACKAGE = 2, MESSAGE = 4, ENUM = 5, SERVICE = 6 }; /* FileDescriptorProto's */
enum { NOT_FOUND = 5 };

static const cvd_proto_span all_files = {(const char *)descriptors_bin, sizeof descriptors_bin};

static bool next(cvd_proto_span *rest, cvd_proto_field *field)
{
    return cvd_proto_next(rest, field, &(bool){false});
}

static cvd_proto_span text_of(cvd_proto_span message, uint32_t number)
{
    return cvd_proto_find(message, CVD_BYTES_KEY(number), &(bool){false}).bytes;
}

/* Takes a name off the front of a dotted symbol, if it starts with that. */
static bool enter_scope(const char **symbol, cvd_proto_span name)
{
    if (strncmp(*symbol, name.data, name.size) != 0 ||
        ((*symbol)[name.size] != '.' && (*symbol)[name.size] != '\0'))
        return false;
    *symbol += name.size + ((*symbol)[name.size] == '.');
    return true;
}

/* Whether the symbol is, or lies inside, one of the file's messages, enums and services. */
static bool defines(cvd_proto_span file, const char *symbol)
{
    if (!enter_scope(&symbol, text_of(file, PACKAGE)))
        return false;
    for (cvd_proto_field field; next(&file, &field);)
        if (field.key >> 3 >= MESSAGE && field.key >> 3 <= SERVICE &&
            enter_scope(&symbol, text_of(field.bytes, NAME)))
            return true;
    return false;
}

static cvd_proto_span find_file(const char *name, bool is_symbol)
{
    cvd_proto_span rest = all_files;
    for (cvd_proto_field file; next(&rest, &file);)
        if (is_symbol ? defines(file.bytes, name)
                      : cvd_proto_equals(text_of(file.bytes, NAME), name))
            return file.bytes;
    return (cvd_proto_span){0};
}

static void put_services(cvd_text *out)
{
    cvd_proto_span rest = all_files;
    for (cvd_proto_field file; next(&rest, &file);) {
        const cvd_proto_span package = text_of(file.bytes, PACKAGE);
        for (cvd_proto_field field; next(&file.bytes, &field);) {
            if (field.key != CVD_BYTES_KEY(SERVICE))
                continue;
            const cvd_proto_span name = text_of(field.bytes, NAME);
            const size_t service = cvd_proto_open(out, 1), full_name = cvd_proto_open(out, NAME);
            cvd_text_printf(out, "%.*s.%.*s", (int)package.size, package.data, (int)name.size,
                            name.data);
            cvd_proto_close(out, full_name);
            cvd_proto_close(out, service);
        }
    }
}

cvd_status cvd_reflection_answer(cvd_text *out, cvd_proto_span request, cvd_error *err)
{
    bool malformed = false;
    uint32_t kind = 0;
    char name[512] = "";
    cvd_proto_span rest = request;
    for (cvd_proto_field field; cvd_proto_next(&rest, &field, &malformed);) {
        if (field.key >> 3 >= BY_FILE_NAME && field.key >> 3 <= SERVICES)
            kind = field.key >> 3;
        if (field.key >> 3 == kind && (kind <= BY_SYMBOL || kind == EXTENSION_NUMBERS))
            CVD_TRY(cvd_proto_copy_string(name, sizeof name, field.bytes, "the name", err));
    }
    if (malformed)
        return cvd_fail(err, CVD_EINVAL, CVD_NOT_PROTOBUF);
    cvd_proto_put_bytes(out, ORIGINAL_REQUEST, request.data, request.size);
    const cvd_proto_span file = find_file(name, kind != BY_FILE_NAME);
    size_t opened;
    if (kind == SERVICES) {
        opened = cvd_proto_open(out, SERVICE_LIST);
        put_services(out);
    } else if (!file.data) {
        opened = cvd_proto_open(out, FAILURE);
        cvd_proto_put_number(out, 1, NOT_FOUND);
        cvd_proto_put_string(out, 2, "the server has no such file, symbol or extension");
    } else if (kind == EXTENSION_NUMBERS) {
        opened = cvd_proto_open(out, NUMBERS);
        cvd_proto_put_string(out, 1, name);
    } else {
        opened = cvd_proto_open(out, FILES);
        cvd_proto_put_bytes(out, 1, file.data, file.size);
    }
    cvd_proto_close(out, opened);
    return CVD_OK;
}
