#include "server/grpc/transcode.h"

#include "server/grpc/protobuf.h"

#include <stdlib.h>
#include <string.h>

static void put_field(cvd_text *out, const ProtobufCFieldDescriptor *field, const cJSON *value);

/* NOLINTBEGIN(misc-no-recursion): the depth is that of the messages' definitions. */
static void put_members(cvd_text *out, const ProtobufCMessageDescriptor *message,
                        const cJSON *object)
{
    for (const cJSON *member = object->child; member && member->string; member = member->next) {
        const ProtobufCFieldDescriptor *field =
            protobuf_c_message_descriptor_get_field_by_name(message, member->string);
        if (field)
            put_field(out, field, member);
    }
}

/* Numbers that need all their digits are raw text. */
static uint64_t number_of(const ProtobufCFieldDescriptor *field, const cJSON *value)
{
    if (field->type == PROTOBUF_C_TYPE_ENUM) {
        const ProtobufCEnumValue *named =
            protobuf_c_enum_descriptor_get_value_by_name(field->descriptor, value->valuestring);
        return named ? (uint64_t)named->value : 0;
    }
    if (cJSON_IsRaw(value))
        return strtoull(value->valuestring, NULL,
                        10); /* which wraps a negative one, as it should */
    return cJSON_IsNumber(value) ? (uint64_t)(int64_t)value->valuedouble : cJSON_IsTrue(value) != 0;
}

/* On the wire, a map is a list of messages with these two fields. */
static bool is_map_entry(const ProtobufCMessageDescriptor *message)
{
    return message->n_fields == 2 && strcmp(message->fields[0].name, "key") == 0 &&
           strcmp(message->fields[1].name, "value") == 0;
}

static void put_value(cvd_text *out, const ProtobufCFieldDescriptor *field, const cJSON *value)
{
    if (field->type == PROTOBUF_C_TYPE_STRING) {
        cvd_proto_put_string(out, field->id, cJSON_IsString(value) ? value->valuestring : "");
    } else if (field->type == PROTOBUF_C_TYPE_MESSAGE) {
        const ProtobufCMessageDescriptor *message = field->descriptor;
        const size_t opened = cvd_proto_open(out, field->id);
        if (is_map_entry(message)) {
            if (value->string)
                cvd_proto_put_string(out, 1, value->string);
            else
                put_value(out, &message->fields[0],
                          cJSON_GetObjectItemCaseSensitive(value, "name"));
            put_value(out, &message->fields[1], value);
        } else {
            put_members(out, message, value);
        }
        cvd_proto_close(out, opened);
    } else {
        cvd_proto_put_number(out, field->id, number_of(field, value));
    }
}

static void put_field(cvd_text *out, const ProtobufCFieldDescriptor *field, const cJSON *value)
{
    if (field->label != PROTOBUF_C_LABEL_REPEATED) {
        put_value(out, field, value);
        return;
    }
    cJSON *parsed = cJSON_IsRaw(value) ? cJSON_Parse(value->valuestring) : NULL;
    for (const cJSON *item = (parsed ? parsed : value)->child; item; item = item->next)
        put_value(out, field, item);
    cJSON_Delete(parsed);
}
/* NOLINTEND(misc-no-recursion) */

void cvd_transcode(cvd_text *out, const ProtobufCMessageDescriptor *message, const cJSON *document)
{
    if (!document)
        out->failed = true;
    else if (message->n_fields == 1 &&
             !cJSON_GetObjectItemCaseSensitive(document, message->fields[0].name))
        put_field(out, &message->fields[0], document);
    else
        put_members(out, message, document);
}
