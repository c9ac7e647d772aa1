-- How things stand just now, for metrics and the console.

function ops.gauges(op)
  local tenants, counts = {}, call('HGETALL', QUEUED)
  for i = 1, #counts, 2 do
    local tenant = counts[i]
    tenants[#tenants + 1] = { tenant, tonumber(counts[i + 1]), call('ZCARD', live(tenant)), call('ZCARD', inbox(tenant)) }
  end
  return { tenants, call('ZCARD', ENDED) }
end

-- The tenant, agent and length of each queue that has, near its head, a run admitted before `before` and never begun.
function ops.long_queues(op)
  local found = {}
  for _, pool in ipairs(call('HKEYS', registry('latest'))) do
    for _, lane in ipairs(call('SMEMBERS', lanes(pool))) do
      for _, run in ipairs(call('ZRANGE', queue(pool, lane), 0, 49)) do
        local agent, started = unpack(call('HMGET', header(run), 'agent', 'started'))
        if agent and not started and (tonumber(call('ZSCORE', live(tenant_of(run)), run)) or now) < op.before then
          found[#found + 1] = { tenant_of(run), agent, call('ZCARD', queue(pool, lane)) }
          break
        end
      end
    end
  end
  return found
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
