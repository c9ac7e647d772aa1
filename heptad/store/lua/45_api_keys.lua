-- API keys, by hash. Only a revocation replaces a record, so nothing can bring a revoked key back.

function ops.save_key(op) return call(op.revoked and 'HSET' or 'HSETNX', registry('keys'), op.hash, op.key) end
function ops.list_keys() return call('HGETALL', registry('keys')) end
