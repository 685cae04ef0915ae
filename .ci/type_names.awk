# Prints each type name that two of the given headers define, and fails if there is one. It relies
# on clang-format's layout, in which only declarations outside functions and types start a line.

function define(name) {
    name = scope name
    if (name in home && home[name] != FILENAME) {
        printf "%s:%d: the type %s is also defined in %s\n", FILENAME, FNR, name, home[name]
        failed = 1
    }
    home[name] = FILENAME
}

# Defines the word that ends the first match of the pattern, less the mark that follows it.
function define_last_word(pattern,    text) {
    if (!match($0, pattern))
        return
    text = substr($0, 1, RSTART + RLENGTH - 1)
    sub(/[^A-Za-z0-9_]+$/, "", text)
    sub(/.*[^A-Za-z0-9_]/, "", text)
    define(text)
}

FNR == 1 { scope = "" }
{ sub(/alignas\(.*\) |TAILQ_HEAD\(.*\) /, ""); sub(/ __attribute__\(.*\)/, "") }
/^namespace [a-z_:]+/ { scope = $2 "::" }
/^\} *\/[*\/] namespace/ { scope = "" }

/^(typedef )?(struct|union|enum|class) [A-Za-z0-9_]+( [{:]|$)/ { define(/^typedef/ ? $3 : $2) }
/^using [A-Za-z0-9_]+ =/ { define($2) }

in_typedef && /^\}/ { in_typedef = 0; define_last_word("[A-Za-z0-9_];") }
/^typedef (struct|union) [A-Za-z0-9_]+ [A-Za-z0-9_]+;/ { next } # a declaration, which may repeat
/^typedef .*\{/ && !/\}/ { in_typedef = 1; next }
/^typedef / { define_last_word("[A-Za-z0-9_][;()[]") }

END { exit failed }
