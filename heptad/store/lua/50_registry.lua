-- Small named tables: definitions, deployments, gateways and configuration.

function ops.put(op) return call('HSET', registry(op.table), op.key, op.value) end
function ops.get(op) return call('HGET', registry(op.table), op.key) end
function ops.keys(op) return call('HKEYS', registry(op.table)) end

-- Says that a process wants this deployment or gateway; a lease of 0 lets go. Returns whether it is still registered.
function ops.hold(op)
  local holders, expiry = meter('holders:' .. op.key), now
  call('ZADD', holders, int(now + op.lease_ms), op.holder)
  call('ZREMRANGEBYSCORE', holders, '-inf', int(now))
  call('PEXPIRE', holders, 3600000)
  expiry = call('ZRANGE', holders, -1, -1, 'WITHSCORES')[2] or expiry
  call('ZADD', HELD, int(expiry), op.key)
  return call('HEXISTS', registry(op.table), op.key) == 1
end

function ops.forget(op)
  if alive(HELD, op.key) then return false end
  for _, name in ipairs(op.tables) do call('HDEL', registry(name), op.key) end
  return true
end

function ops.set_config(op)
  call('HSET', registry('config'), op.version, op.config)
  if op.version < (tonumber(call('HGET', registry('config'), 'current')) or 0) then return false end
  call('HSET', registry('config'), 'current', op.version)
  call('DEL', registry('webhooks'), registry('running_caps'))
  for tenant, cap in pairs(op.running_caps) do call('HSET', registry('running_caps'), tenant, cap) end
  for _, tenant in ipairs(op.webhook_tenants) do call('HSET', registry('webhooks'), tenant, 1) end
  return true
end

function ops.say(op) return call('PUBLISH', prefix .. op.channel, op.text) end
