#include "server/core/auth.h"

#include <string.h>

cvd_status cvd_tokens_parse(cvd_text *out, const char *file_text, cvd_error *err)
{
    int line = 1;
    for (const char *at = file_text; *at; line++) {
        at += strspn(at, " \t");
        size_t length = 0;
        while (at[length] > ' ' && at[length] < 0x7f)
            length++;
        const char after = at[length + strspn(at + length, " \t")];
        if (*at != '#' && (length > CVD_MAX_TOKEN_BYTES || (after != '\n' && after != '\0')))
            return cvd_fail(err, CVD_EINVAL,
                            "line %d is not a token: up to %d ASCII characters without spaces",
                            line, CVD_MAX_TOKEN_BYTES);
        if (*at != '#' && length > 0)
            cvd_text_printf(out, "%.*s%c", (int)length, at, '\0');
        at += strcspn(at, "\n");
        at += *at == '\n';
    }
    if (out->failed)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    return out->length ? CVD_OK : cvd_fail(err, CVD_EINVAL, "it holds no token");
}

void cvd_keyring_replace(cvd_keyring *keyring, cvd_text *tokens)
{
    pthread_mutex_lock(&keyring->lock);
    cvd_text_free(&keyring->tokens);
    keyring->tokens = *tokens;
    pthread_mutex_unlock(&keyring->lock);
    *tokens = (cvd_text){0};
}

static bool same(const char *token, size_t length, const char *offered, size_t offered_length)
{
    volatile unsigned difference = length != offered_length;
    for (size_t i = 0; i < length; i++)
        difference |= (unsigned char)(token[i] ^ offered[i % (offered_length + 1)]);
    return difference == 0;
}

bool cvd_keyring_admits(cvd_keyring *keyring, const char *authorization)
{
    static const char scheme[] = "Bearer ";
    const char *offered = "";
    if (authorization && strncasecmp(authorization, scheme, strlen(scheme)) == 0)
        offered = authorization + strlen(scheme) + strspn(authorization + strlen(scheme), " ");
    const size_t offered_length = strlen(offered);

    pthread_mutex_lock(&keyring->lock);
    const cvd_text *tokens = &keyring->tokens;
    bool admitted = tokens->length == 0;
    for (size_t at = 0, length; at < tokens->length; at += length + 1) {
        length = strlen(tokens->data + at);
        admitted |= same(tokens->data + at, length, offered, offered_length);
    }
    pthread_mutex_unlock(&keyring->lock);
    return admitted;
}
