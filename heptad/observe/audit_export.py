"""The audit trail as Parquet, streamed so that its size does not matter."""

from pathlib import Path

import pyarrow as pa
from pyarrow import parquet

from heptad.errors import BadRequest
from heptad.store.store import Store

_TEXTS = "tenant run conversation agent agent_version type action subject detail trace_id span_id"
_SCHEMA = pa.schema(
    [("at", pa.timestamp("ms", "UTC")), ("position", pa.int32()), *((name, pa.string()) for name in _TEXTS.split())],
    metadata={"heptad.audit.format": "1"},
)
_ROWS_AT_A_TIME = 50_000


async def export_audit(store: Store, tenant: str, since: float, out: Path) -> int:
    sql = f"SELECT {', '.join(_SCHEMA.names)} FROM heptad.audit WHERE tenant = %s AND ended_at >= to_timestamp(%s)"
    unfinished, count = out.with_name(f"{out.name}.part"), 0
    try:
        with parquet.ParquetWriter(unfinished, _SCHEMA, compression="zstd") as writer:
            async with (
                store.archive.connection() as connection,
                connection.transaction(),
                connection.cursor("audit", binary=True) as cursor,
            ):
                await cursor.execute(sql, [tenant, since])
                while rows := await cursor.fetchmany(_ROWS_AT_A_TIME):
                    writer.write_table(pa.table(list(zip(*rows, strict=True)), schema=_SCHEMA))
                    count += len(rows)
        unfinished.replace(out)
    except OSError as error:
        raise BadRequest(f"Cannot write {out}: {error}. Choose another path.") from None
    finally:
        unfinished.unlink(missing_ok=True)
    return count
