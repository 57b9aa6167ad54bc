"""Writes made-up rows into a Nsight Systems export: a new one, or one that `nsys` recorded without a GPU."""

import sqlite3

MACHINE = 1 << 48
_GPU = "start, end, deviceId, streamId, correlationId, globalPid"
_TABLES = {
    "StringIds": "id integer primary key, value",
    "CUPTI_ACTIVITY_KIND_KERNEL": f"{_GPU}, graphNodeId, demangledName, shortName, mangledName, "
    "gridX, gridY, gridZ, blockX, blockY, blockZ",
    "CUPTI_ACTIVITY_KIND_MEMCPY": f"{_GPU}, graphNodeId, bytes, copyKind, srcKind, dstKind",
    "CUPTI_ACTIVITY_KIND_MEMSET": f"{_GPU}, graphNodeId, bytes, memKind",
    "CUPTI_ACTIVITY_KIND_GRAPH_TRACE": f"{_GPU}, graphId, graphExecId",
    "CUPTI_ACTIVITY_KIND_RUNTIME": "start, end, globalTid, correlationId, nameId",
    "CUDA_GRAPH_NODE_EVENTS": "start, end, globalTid, graphNodeId, originalGraphNodeId",
    "NVTX_EVENTS": "start, end, eventType, text, textId, globalTid, endGlobalTid, domainId",
    "OSRT_API": "start, end, globalTid, nameId",
    "ThreadNames": "nameId, globalTid",
    "META_DATA_CAPTURE": "name, value",
}


class Rows:
    """Use it in a `with` block. `pid` and `tid` are those of the rows that follow; a table is made on first use."""

    def __init__(self, path, pid=100, tid=None):
        self.db = sqlite3.connect(path)
        self.pid, self.tid, self.device = pid, tid or pid, 0
        self._create("StringIds")

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.db.commit()
        self.db.close()

    @property
    def global_tid(self):
        return MACHINE | self.pid << 24 | self.tid

    def add(self, table, **values):
        self._create(table)
        marks = ", ".join("?" * len(values))
        return self.db.execute(f"insert into {table} ({', '.join(values)}) values ({marks})", list(values.values()))

    def string(self, text):
        return self.add("StringIds", value=text).lastrowid

    def call(self, correlation, start, name="cudaLaunchKernel_v7000", duration=2):
        place = {"start": start, "end": start + duration, "globalTid": self.global_tid}
        self.add("CUPTI_ACTIVITY_KIND_RUNTIME", **place, correlationId=correlation, nameId=self.string(name))

    def os_call(self, name, start, end):
        self.add("OSRT_API", start=start, end=end, globalTid=self.global_tid, nameId=self.string(name))

    def gpu(self, kind, correlation, start, duration, **values):
        place = {"deviceId": self.device, "streamId": 7, "globalPid": MACHINE | self.pid << 24}
        times = {"start": start, "end": start + duration}
        self.add(f"CUPTI_ACTIVITY_KIND_{kind}", **times, **place, correlationId=correlation, **values)

    def kernel(self, name, correlation, start, duration, node=None, mangled=None, grid=(1, 1, 1), block=(32, 1, 1)):
        """`node` is the executable's id and the node's."""
        shape = dict(zip(("gridX", "gridY", "gridZ", "blockX", "blockY", "blockZ"), (*grid, *block), strict=True))
        names = {"demangledName": self.string(name), "mangledName": self.string(mangled or name)}
        self.gpu("KERNEL", correlation, start, duration, graphNodeId=node and _node(node), **names, **shape)

    def launched(self, name, correlation, start, duration):
        """A launch at `start`, and its kernel soon after."""
        self.call(correlation, start)
        self.kernel(name, correlation, start + 5, duration)

    def range(self, text, start, end, domain=0, kind=59, registered=False):
        name = {"textId": self.string(text)} if registered else {"text": text}
        self.add(
            "NVTX_EVENTS", start=start, end=end, eventType=kind, globalTid=self.global_tid, domainId=domain, **name
        )

    def mark(self, text, time, domain):
        self.range(text, time, None, domain, kind=34, registered=True)

    def domain(self, number, name):
        self.range(name, -1000, None, number, kind=75)

    def node(self, node, time, original=None):
        """A captured node has one row. A copy has two, and only the second names the original."""
        row = {"start": time, "end": time, "globalTid": self.global_tid, "graphNodeId": _node(node)}
        self.add("CUDA_GRAPH_NODE_EVENTS", **row)
        if original:
            self.add("CUDA_GRAPH_NODE_EVENTS", **row, originalGraphNodeId=_node(original))

    def name_thread(self, name):
        self.add("ThreadNames", nameId=self.string(name), globalTid=self.global_tid)

    def _create(self, table):
        self.db.execute(f"create table if not exists {table} ({_TABLES[table]})")


def _node(pair):
    return pair[0] << 32 | pair[1]
