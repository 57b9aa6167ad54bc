/* An NVTX tool, loaded through NVTX_INJECTION64_PATH as Nsight Systems is. It prints each push and pop to NVTX_LOG. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    uint16_t version, size;
    uint32_t category;
    int32_t color_type;
    uint32_t color;
    int32_t payload_type, reserved;
    uint64_t payload;
    int32_t message_type;
    const char *message;
} Attributes;

typedef struct { size_t size; int (*module_table)(int module, void ****table, unsigned *size); } Callbacks;

enum { CALLBACKS_TABLE = 1, CORE2_MODULE = 5, PUSH = 4, POP = 5, REGISTER_STRING = 10, CREATE_DOMAIN = 12 };

static FILE *log_file;

/* The handle of a domain or of a registered string is its text. */
static char *create_domain(const char *name) { return strdup(name); }
static char *register_string(const char *domain, const char *text) { return (void)domain, strdup(text); }

static int push(const char *domain, const Attributes *attributes) {
    fprintf(log_file, "push %s %s\n", domain ? domain : "default", attributes->message);
    return fflush(log_file);
}

static int pop(const char *domain) {
    fprintf(log_file, "pop %s\n", domain ? domain : "default");
    return fflush(log_file);
}

int InitializeInjectionNvtx2(const void *(*export_table)(uint32_t)) {
    const Callbacks *callbacks = export_table(CALLBACKS_TABLE);
    void ***table;
    unsigned size;
    if (!log_file) log_file = fopen(getenv("NVTX_LOG"), "a");
    if (!log_file || !callbacks->module_table(CORE2_MODULE, &table, &size)) return 0;
    *table[PUSH] = push;
    *table[POP] = pop;
    *table[REGISTER_STRING] = register_string;
    *table[CREATE_DOMAIN] = create_domain;
    return 1;
}
