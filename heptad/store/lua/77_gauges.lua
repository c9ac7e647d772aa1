-- How things stand just now, for metrics and the console.

function ops.gauges(op)
  local tenants, counts = {}, call('HGETALL', QUEUED)
  for i = 1, #counts, 2 do
    local tenant = counts[i]
    tenants[#tenants + 1] = { tenant, tonumber(counts[i + 1]), call('ZCARD', live(tenant)), call('ZCARD', inbox(tenant)) }
  end
  return { tenants, call('ZCARD', ENDED) }
end

function ops.open_breakers(op)
  local open = {}
  for _, name in ipairs(op.names) do
    if call('HEXISTS', meter('breaker:' .. name), 'open_until') == 1 then open[#open + 1] = name end
  end
  return open
end

function ops.remove(op) return call('HDEL', registry(op.table), op.key) end
function ops.values(op) return call('HVALS', registry(op.table)) end
