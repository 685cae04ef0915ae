#include "cli/options/schema.h"

#include "base/arith.h"
#include "cli/options/parsers.h"
#include "formats/json_document.h"

#include <stdio.h>
#include <string.h>

/* JSON as a string literal, without a backslash before each quote. */
#define JSON(...) #__VA_ARGS__

/* clang-format off */
static const char outline[] = JSON({
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "$comment": "Written by `convd --describe schema`.",
    "title": "convd's configuration",
    "type": "object", "$ref": "#/$defs/model_options", "unevaluatedProperties": false,
    "properties": {"models": {
        "type": "array", "items": {"anyOf": [{"type": "string"}, {"$ref": "#/$defs/model"}]}}},
    "$defs": {
        "time": {"anyOf": [{"enum": [0, "0"]},
                           {"type": "string", "pattern": "^[0-9]+(\\.[0-9]*)? *(us|ms|s|m|h)$"}]},
        "size": {"type": ["string", "integer"], "minimum": 0,
                 "pattern": "^[0-9]+(\\.[0-9]*)? *(B|KiB|MiB|GiB|kB|MB|GB)?$"},
        "texts": {"type": ["string", "array"], "minItems": 1, "items": {"type": "string"}},
        "numbers": {"type": ["number", "string", "array"], "minItems": 1,
                    "items": {"type": ["number", "string"]}},
        "model": {
            "type": "object", "$ref": "#/$defs/model_options", "unevaluatedProperties": false,
            "required": ["path"],
            "properties": {"path": {"type": "string"},
                           "name": {"type": "string", "pattern": "^[^/]+$"},
                           "version": {"type": "integer", "minimum": 1},
                           "parameters": {"type": "object"}}},
        "model_options": {"properties": {}}}
});

static const struct { cvd_parser *parse; const char *schema; } value_schemas[] = {
    {cvd_parse_switch,   JSON({"type": "boolean"})},
    {cvd_parse_count,    JSON({"type": "integer", "minimum": 1})},
    {cvd_parse_days,     JSON({"type": "integer", "minimum": 0})},
    {cvd_parse_top,      JSON({"type": "integer", "minimum": 0})},
    {cvd_parse_positive, JSON({"type": "number", "exclusiveMinimum": 0})},
    {cvd_parse_duration, JSON({"$ref": "#/$defs/time"})},
    {cvd_parse_size,     JSON({"$ref": "#/$defs/size"})},
    {cvd_parse_batches,  JSON({"$ref": "#/$defs/numbers"})},
    {cvd_parse_item,     JSON({"$ref": "#/$defs/texts"})},
    {cvd_parse_device,   JSON({"type": "string",
                               "pattern": "^(auto|cpu|cuda(:[0-9]+(,(cuda:)?[0-9]+)*)?)$"})},
};
/* clang-format on */

static cJSON *value_schema(const cvd_option *option)
{
    for (size_t i = 0; i < CVD_COUNT(value_schemas); i++)
        if (value_schemas[i].parse == option->parse)
            return cJSON_Parse(value_schemas[i].schema);
    if (option->form == CVD_FORM_JOINED)
        return cJSON_Parse("{\"$ref\": \"#/$defs/numbers\"}");
    if (!option->choices)
        return cJSON_Parse(option->is_path ? "{\"type\": \"string\"}"
                                           : "{\"type\": [\"string\", \"number\"]}");
    cJSON *schema = cJSON_CreateObject(), *words = cJSON_AddArrayToObject(schema, "enum");
    char choices[256];
    snprintf(choices, sizeof choices, "%s", option->choices);
    for (char *rest = choices; words && rest;)
        cJSON_AddItemToArray(words, cJSON_CreateString(strsep(&rest, " ")));
    return schema;
}

cvd_status cvd_config_schema_print(cvd_error *err)
{
    cJSON *root = cJSON_Parse(outline);
    const cJSON *model_options = cvd_json_find(cvd_json_find(root, "$defs"), "model_options");
    for (const cvd_option *option = cvd_options; root && option < cvd_options + cvd_option_count;
         option++) {
        if (strcmp(option->name, "config") == 0)
            continue;
        cJSON *schema = value_schema(option);
        if (option->parse == cvd_parse_count)
            cvd_put_count(schema, "maximum", (uint64_t)option->most);
        cvd_put_text(schema, "description", option->help);
        cJSON_AddItemToObject(
            cJSON_GetObjectItem(option->per_model ? model_options : root, "properties"),
            cvd_option_spell(option, CVD_SPELL_KEY).text, schema);
    }
    char *text = cJSON_Print(root);
    cJSON_Delete(root);
    if (!text)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory for the schema");
    puts(text);
    cJSON_free(text);
    return CVD_OK;
}
