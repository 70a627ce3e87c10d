/* ---- Messages ---- */

/* Variants mostly refuse a call for the same few reasons. */
enum { KB_SHOWN_REFUSALS = 3 };

static __thread char kb_message[KB_MESSAGE_BYTES];
/* A piece of a message, returned by value so that several can be a function's arguments. */
typedef struct {
  char text[KB_MESSAGE_BYTES / 4];
} kb_phrase;

KB_PRINTF(2) static void kb_append(kb_phrase *phrase, const char *format, ...) {
  const size_t used = strlen(phrase->text);
  va_list rest;
  va_start(rest, format);
  vsnprintf(phrase->text + used, sizeof phrase->text - used, format, rest);
  va_end(rest);
}

/* Adds a reason to the message, unless it is there already. */
static int kb_add_reason(const char *format, va_list rest) {
  char reason[KB_MESSAGE_BYTES];
  const size_t used = strlen(kb_message);
  vsnprintf(reason, sizeof reason, format, rest);
  if (strstr(kb_message, reason)) return 0;
  return snprintf(kb_message + used, sizeof kb_message - used, "%s%s", used ? "; " : "", reason) > 0;
}

KB_PRINTF(2) static int kb_fail(int status, const char *format, ...) {
  va_list rest;
  va_start(rest, format);
  kb_add_reason(format, rest);
  va_end(rest);
  return status;
}

KB_PRINTF(2) static int kb_explain_refusal(kb_call *call, const char *format, ...) {
  va_list rest;
  va_start(rest, format);
  if (call->refusals < KB_SHOWN_REFUSALS) call->refusals += kb_add_reason(format, rest);
  va_end(rest);
  return KB_BAD_ARGUMENT;
}

#define kb_mistake(...) kb_fail(KB_BAD_ARGUMENT, __VA_ARGS__)
/* This variant cannot take the call. Another may. */
#define kb_refuse(call, ...) ((call)->explains ? kb_explain_refusal(call, __VA_ARGS__) : KB_BAD_ARGUMENT)

/* With the fewest digits that tell it from its neighbours. */
static kb_phrase kb_number(kb_value a) {
  kb_phrase phrase = {""};
  int digits;
  if (a.kind == KB_LARGE) kb_append(&phrase, "%llu", (unsigned long long)a.bits);
  else if (!kb_is_real(a)) kb_append(&phrase, "%lld", (long long)a.bits);
  for (digits = 15; kb_is_real(a) && digits <= 17 && (digits == 15 || strtod(phrase.text, NULL) != kb_double(a));
       ++digits)
    snprintf(phrase.text, sizeof phrase.text, "%.*g", digits, kb_double(a));
  return phrase;
}

/* An amount that is not negative, with commas. */
static kb_phrase kb_amount(int64_t amount) {
  kb_phrase phrase = amount < 1000 ? kb_number(kb_int(amount)) : kb_amount(amount / 1000);
  if (amount >= 1000) kb_append(&phrase, ",%03d", (int)(amount % 1000));
  return phrase;
}

static kb_phrase kb_tuple(const int64_t *items, int count) {
  kb_phrase phrase = {"("};
  int i;
  for (i = 0; i < count; ++i) kb_append(&phrase, "%s%lld", i ? ", " : "", (long long)items[i]);
  kb_append(&phrase, "%s)", count == 1 ? "," : "");
  return phrase;
}

/* Adds an item to a list, unless it is there already. */
static void kb_list(kb_phrase *phrase, const char *separator, const char *item) {
  kb_phrase padded = {""}, wanted = {""};
  kb_append(&padded, "%s%s%s", separator, phrase->text, separator);
  kb_append(&wanted, "%s%s%s", separator, item, separator);
  if (!strstr(padded.text, wanted.text)) kb_append(phrase, "%s%s", phrase->text[0] ? separator : "", item);
}

/* Adds `name=value` for each name that an expression reads. */
static void kb_list_names(kb_phrase *phrase, const kb_node *node, const kb_value *values) {
  int i;
  if (node->name) {
    kb_phrase item = {""};
    kb_append(&item, "%s=%s", node->name, kb_number(values[node->value]).text);
    kb_list(phrase, ", ", item.text);
  }
  for (i = 0; i < node->count; ++i) kb_list_names(phrase, &node->operands[i], values);
}
