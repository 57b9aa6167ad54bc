/* A stand-in for libcuda.so.1: the graph queries that graphlabel makes, under the unmodified cuda-bindings.
 * It checks marshalling and error handling. It proves nothing about a real driver. driver.py builds the graphs. */
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { OK = 0, INVALID_VALUE = 1, INVALID_HANDLE = 400, LOSSY_QUERY = 402, IMPLICIT = 906, UNKNOWN = 999 };
enum { KERNEL = 0, MEMCPY = 1, MEMSET = 2, CHILD = 4 };
enum { PROGRAMMATIC = 1, BY_KERN = 2, NAMELESS = 4 };      /* node flags */
enum { CREATION_ORDER, REVERSED, LAST_TWO_SWAPPED };       /* sim_order */
enum { STREAMS = 4096, FRONTIER = 64 };

typedef struct Graph Graph;
typedef struct { const char *name; int is_kern; } Function;
typedef struct Node {
    Graph *graph, *body;
    Function *function;
    struct Node **deps;
    size_t bytes, dep_count;
    unsigned id, shape[6];
    int type, flags;
} Node;
struct Graph { Node **nodes; size_t count, edges; unsigned id; int usable, programmatic; };
typedef struct { int status; uint64_t id; Graph *graph; Node *frontier[FRONTIER]; size_t count; } Stream;
typedef struct { unsigned char from_port, to_port, type, reserved[5]; } EdgeData;

int sim_version = 13010, sim_order, sim_walks_to_count, sim_fail_after = -1;
int sim_counts, sim_illegal_calls, sim_capturing;

static Stream streams[STREAMS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

Graph *sim_graph(unsigned id) {
    Graph *graph = calloc(1, sizeof *graph);
    graph->id = id;
    graph->usable = 1;
    return graph;
}

/* The memory stays, so that a late use is counted instead of crashing. */
void sim_retire(Graph *graph) { graph->usable = 0; }

Function *sim_function(const char *name, int is_kern) {
    Function *function = malloc(sizeof *function);
    *function = (Function){strdup(name), is_kern};
    return function;
}

Node *sim_node(Graph *graph, int type, int flags, Function *function, unsigned *shape, size_t bytes, Graph *body,
               Node **deps, size_t dep_count) {
    Node *node = malloc(sizeof *node);
    *node = (Node){graph, body, function, malloc(dep_count * sizeof node), bytes, dep_count, graph->count, {0}, type, flags};
    memcpy(node->shape, shape, sizeof node->shape);
    memcpy(node->deps, deps, dep_count * sizeof node);
    pthread_mutex_lock(&lock);
    if (!(graph->count & (graph->count - 1))) graph->nodes = realloc(graph->nodes, (2 * graph->count + 1) * sizeof node);
    graph->nodes[graph->count++] = node;
    graph->edges += dep_count;
    graph->programmatic |= dep_count && flags & PROGRAMMATIC;
    pthread_mutex_unlock(&lock);
    return node;
}

void sim_stream(size_t handle, int status, uint64_t id, Graph *graph, Node **frontier, size_t count) {
    Stream *stream = &streams[handle % STREAMS];
    pthread_mutex_lock(&lock);
    stream->status = status;
    stream->id = id;
    stream->graph = graph;
    stream->count = count < FRONTIER ? count : FRONTIER;
    memcpy(stream->frontier, frontier, stream->count * sizeof *frontier);
    pthread_mutex_unlock(&lock);
}

#define USE(graph)                                                   \
    if (!(graph)->usable) return sim_illegal_calls++, INVALID_VALUE; \
    if (sim_fail_after >= 0 && sim_fail_after-- == 0) return UNKNOWN

static int driver_version(int *version) { return *version = sim_version, OK; }

static int capture_info(size_t handle, int *status, uint64_t *id, Graph **graph, Node ***frontier,
                        const EdgeData **data, size_t *count) {
    static const EdgeData plain[FRONTIER];
    Stream *stream = &streams[handle % STREAMS];
    if (!handle && sim_capturing) return IMPLICIT;
    *status = stream->status;
    if (stream->status != 1) return OK;
    if (frontier && !data && stream->graph->programmatic) return LOSSY_QUERY;
    if (id) *id = stream->id;
    if (graph) *graph = stream->graph;
    if (frontier) *frontier = stream->frontier;
    if (data) *data = plain;
    if (count) *count = stream->count;
    return OK;
}

static int capture_info_v2(size_t handle, int *status, uint64_t *id, Graph **graph, Node ***frontier, size_t *count) {
    return capture_info(handle, status, id, graph, frontier, NULL, count);
}

static int is_capturing(size_t handle, int *status) { return capture_info(handle, status, NULL, NULL, NULL, NULL, NULL); }

static int get_nodes(Graph *graph, Node **nodes, size_t *count) {
    USE(graph);
    pthread_mutex_lock(&lock);
    size_t total = graph->count;
    if (!nodes) {
        sim_counts++;
        for (size_t i = 0; sim_walks_to_count && i < total; i++) (void)*(volatile int *)&graph->nodes[i]->type;
    }
    for (size_t i = 0; nodes && i < *count; i++) {
        size_t from = sim_order == REVERSED ? total - 1 - i : i;
        if (sim_order == LAST_TWO_SWAPPED && total > 1 && i + 2 >= total) from = 2 * total - 3 - i;
        nodes[i] = i < total ? graph->nodes[from] : NULL;
    }
    if (!nodes || *count > total) *count = total;
    pthread_mutex_unlock(&lock);
    return OK;
}

static int get_edges(Graph *graph, Node **from, Node **to, EdgeData *data, size_t *count) {
    USE(graph);
    if (!from) return *count = graph->edges, OK;
    if (!data && graph->programmatic) return LOSSY_QUERY;
    size_t filled = 0;
    for (size_t i = 0; i < graph->count; i++)
        for (size_t j = 0; j < graph->nodes[i]->dep_count && filled < *count; j++, filled++) {
            from[filled] = graph->nodes[i]->deps[j];
            to[filled] = graph->nodes[i];
            if (data) data[filled] = (EdgeData){.type = graph->nodes[i]->flags & PROGRAMMATIC};
        }
    for (size_t i = filled; i < *count; i++) from[i] = to[i] = NULL;
    return *count = filled, OK;
}

static int get_edges_v1(Graph *graph, Node **from, Node **to, size_t *count) {
    return get_edges(graph, from, to, NULL, count);
}

static int get_type(Node *node, int *type) {
    USE(node->graph);
    return *type = node->type, OK;
}

typedef struct { Function *func; unsigned shape[6], shared; void *params, *extra; Function *kern; void *context; } Launch;

static int kernel_params(Node *node, Launch *launch) {
    USE(node->graph);
    if (node->type != KERNEL) return sim_illegal_calls++, INVALID_VALUE;
    Function *function = node->flags & NAMELESS ? NULL : node->function;
    *launch = (Launch){.func = node->flags & BY_KERN ? NULL : function, .kern = node->flags & BY_KERN ? function : NULL};
    memcpy(launch->shape, node->shape, sizeof node->shape);
    return OK;
}

typedef struct { size_t source[11], target[11], width, height, depth; } Copy;

static int memcpy_params(Node *node, Copy *copy) {
    USE(node->graph);
    if (node->type != MEMCPY) return sim_illegal_calls++, INVALID_VALUE;
    return *copy = (Copy){.width = node->bytes, .height = 1, .depth = 1}, OK;
}

typedef struct { uint64_t target; size_t pitch; unsigned value, element; size_t width, height; } Fill;

static int memset_params(Node *node, Fill *fill) {
    USE(node->graph);
    if (node->type != MEMSET) return sim_illegal_calls++, INVALID_VALUE;
    unsigned element = node->bytes % 4 ? 1 : 4;
    return *fill = (Fill){.element = element, .width = node->bytes / element, .height = 1}, OK;
}

static int child_graph(Node *node, Graph **body) {
    USE(node->graph);
    if (node->type != CHILD) return sim_illegal_calls++, INVALID_VALUE;
    return *body = node->body, OK;
}

static int func_name(const char **name, Function *function) {
    return function && !function->is_kern ? (*name = function->name, OK) : INVALID_HANDLE;
}

static int kernel_name(const char **name, Function *function) {
    return function && function->is_kern ? (*name = function->name, OK) : INVALID_HANDLE;
}

static int tools_id(Node *node, unsigned long long *id) {
    USE(node->graph);
    return *id = (unsigned long long)node->graph->id << 32 | node->id, OK;
}

/* An executable's handle is its id. */
static int exec_id(size_t handle, unsigned *id) { return *id = handle, OK; }

/* Newest first within a name: a caller gets the newest form that is no newer than the version it asks for. */
static const struct { const char *name; int since; void *function; } entries[] = {
    {"cuDriverGetVersion", 2020, driver_version},
    {"cuStreamGetCaptureInfo", 12030, capture_info},
    {"cuStreamGetCaptureInfo", 11030, capture_info_v2},
    {"cuStreamIsCapturing", 10000, is_capturing},
    {"cuGraphGetNodes", 10000, get_nodes},
    {"cuGraphGetEdges", 12030, get_edges},
    {"cuGraphGetEdges", 10000, get_edges_v1},
    {"cuGraphNodeGetType", 10000, get_type},
    {"cuGraphKernelNodeGetParams", 12000, kernel_params},
    {"cuGraphMemcpyNodeGetParams", 10000, memcpy_params},
    {"cuGraphMemsetNodeGetParams", 10000, memset_params},
    {"cuGraphChildGraphNodeGetGraph", 10000, child_graph},
    {"cuFuncGetName", 12030, func_name},
    {"cuKernelGetName", 12030, kernel_name},
    {"cuGraphNodeGetToolsId", 13010, tools_id},
    {"cuGraphExecGetId", 13010, exec_id},
};

int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *status) {
    (void)flags;
    *function = NULL;
    for (size_t i = 0; i < sizeof entries / sizeof *entries; i++)
        if (!strcmp(name, entries[i].name) && entries[i].since <= version) {
            if (entries[i].since <= sim_version) *function = entries[i].function;
            break;
        }
    if (status) *status = !*function;
    return OK;
}
