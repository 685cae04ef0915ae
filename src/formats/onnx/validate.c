#include "formats/onnx/validate.h"

#include "formats/onnx/counted/counted.h"

#include <string.h>

static bool is_one_of(const cvd_onnx_operator *known, const char *names)
{
    return cvd_onnx_find_word(names, known->name) != NULL;
}

static void validate_attributes(const cvd_onnx_node *node, cvd_diagnostics *diagnostics)
{
    for (size_t i = 0; i < node->message->n_attribute; i++) {
        const Onnx__Attribute *attribute = node->message->attribute[i];
        const char *name = cvd_onnx_text(attribute->name);
        const char *rest = cvd_onnx_find_word(node->known->attributes, name);
        if (node->opset < 6 && strcmp(name, "consumed_inputs") == 0) /* a hint about memory */
            continue;
        if (!rest)
            cvd_diagnose(diagnostics, node->b->name, "unsupported attribute %.64s of %s", name,
                         node->known->name);
        else if (*rest == '=' && cvd_onnx_choice(node, name) == CVD_NO_CHOICE)
            cvd_diagnose(diagnostics, node->b->name, "%s: %s \"%.64s\" is not supported",
                         node->known->name, name, cvd_onnx_text(cvd_onnx_attribute(node, name)->s));
    }
}

bool cvd_onnx_uses_batch_statistics(const cvd_onnx_node *batch_norm)
{
    return cvd_onnx_int(batch_norm, "training_mode", 0) || cvd_onnx_has_output(batch_norm, 1);
}

static bool is_training(const cvd_onnx_node *node)
{
    const cvd_array *x = cvd_onnx_input(node, 0);
    if (is_one_of(node->known, "BatchNormalization"))
        return cvd_onnx_uses_batch_statistics(node) && !(x && cvd_array_is_constant(x));
    const cvd_array *mode = is_one_of(node->known, "Dropout") ? cvd_onnx_input(node, 2) : NULL;
    return mode && !cvd_onnx_is_sequence(mode) && cvd_array_is_constant(mode) &&
           cvd_array_count(mode) > 0 && cvd_array_at(mode, 0).value != 0;
}

/* What to do about an unsupported operator; "" if there is nothing to say. */
static const char *advice_for(const Onnx__Node *message)
{
    const char *name = cvd_onnx_text(message->op_type);
    if (cvd_onnx_find_word("com.microsoft.nchwc com.ms.internal.nhwc",
                           cvd_onnx_text(message->domain)))
        return ", of one processor's layout; use the original model, or have ONNX Runtime save it "
               "with ORT_ENABLE_EXTENDED";
    if (strncmp(name, "QLinear", strlen("QLinear")) == 0 ||
        cvd_onnx_find_word("QAttention MatMulNBits", name))
        return "; quantise the model to 8 bits in the QDQ format";
    return "";
}

bool cvd_onnx_validate(const cvd_onnx_node *node, cvd_diagnostics *diagnostics)
{
    const Onnx__Node *message = node->message;
    const size_t before = diagnostics->count;
    if (!node->known) {
        const bool plain = cvd_onnx_is_default_domain(message->domain);
        cvd_diagnose(diagnostics, node->b->name, "unsupported operator %.64s%s%.64s%s",
                     plain ? "" : message->domain, plain ? "" : ".",
                     cvd_onnx_text(message->op_type), advice_for(message));
        return false;
    }
    if (node->opset < 6 && is_one_of(node->known, "Cast Selu Tile")) {
        cvd_diagnose(diagnostics, node->b->name,
                     "%s: its form before opset 6 is not supported; export a later opset",
                     node->known->name);
        return false;
    }
    validate_attributes(node, diagnostics);
    if (is_training(node))
        cvd_diagnose(diagnostics, node->b->name,
                     "%s: it is in training mode; export the model in evaluation mode",
                     node->known->name);
    const cvd_onnx_type target = cvd_onnx_type_of(cvd_onnx_int(node, "to", 0));
    if (is_one_of(node->known, "Cast") && !target.supported)
        cvd_diagnose(diagnostics, node->b->name, "Cast: a cast to %s is not supported",
                     target.name);
    return diagnostics->count == before;
}

void cvd_onnx_validate_input(const cvd_onnx_node *node, int input, bool computed)
{
    const cvd_onnx_operator *known = node->known;
    const cvd_array *x = node->inputs[input];
    const bool sequence = input == 0 && known->traits & CVD_READS_SEQUENCE;
    if (x && cvd_onnx_is_sequence(x) != sequence && !(known->traits & CVD_PASSES_SEQUENCES))
        (void)cvd_build_fail(node->b, "its input %d must be a %s", input,
                             sequence ? "sequence" : "tensor, not a sequence");
    else if (computed && known->constant_inputs & CVD_INPUT(cvd_min(input, 31)) &&
             !cvd_onnx_takes_computed_sizes(node, input))
        (void)cvd_build_fail(node->b, "its input %d must be a constant or follow from shapes",
                             input);
}
