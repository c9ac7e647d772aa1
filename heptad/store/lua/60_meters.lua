-- What a tool's replicas share: its rate, quota, breaker and cache.

-- A token bucket, kept as the time at which it will be full again. Returns whether a token was set aside, and when for.
function ops.pace(op)
  local key, interval = meter('rate:' .. op.name), 1000 / op.per_s
  local full_at = math.max(tonumber(call('GET', key)) or 0, now) + interval
  local wait = math.max(0, math.ceil(full_at - now - math.max(1000, interval)))
  if wait > op.most_ms then return { false, wait } end
  call('SET', key, string.format('%.3f', full_at), 'PX', math.ceil(full_at - now))
  return { true, wait }
end

function ops.spend_quota(op)
  local key = quota_today(op.name)
  if (tonumber(call('HGET', reservation(op.run), 'quota ' .. key)) or 0) > 0 then
    call('HINCRBY', reservation(op.run), 'quota ' .. key, -1)
    return true
  end
  if (tonumber(call('GET', key)) or 0) >= op.per_day then return false end
  call('INCR', key)
  call('EXPIRE', key, 86400)
  return true
end

-- Takes a replica's counts. Returns 0 while closed, -1 to the caller that is to probe, else the ms until a probe.
function ops.breaker(op)
  local key = meter('breaker:' .. op.name)
  local open_until, since, calls, failures, timeouts =
    unpack(call('HMGET', key, 'open_until', 'since', 'calls', 'failures', 'timeouts'))
  if open_until and op.probed and not op.failure then
    call('DEL', key)
    return 0
  end
  if open_until then
    local left = tonumber(open_until) - now
    if op.probed or (left <= 0 and op.asking) then
      call('HSET', key, 'open_until', int(now + op.open_ms))
      return op.probed and op.open_ms or -1
    end
    return math.max(1, left)
  end
  if op.successes == 0 and not op.failure then return 0 end
  if not since or now - since > op.window_ms then since, calls, failures = now, 0, 0 end
  timeouts = op.successes == 0 and tonumber(timeouts) or 0
  timeouts = op.failure == 'timeout' and timeouts + 1 or 0
  failures = failures + (op.failure and 1 or 0)
  calls = calls + op.successes + (op.failure and 1 or 0)
  call('HSET', key, 'since', int(since), 'calls', calls, 'failures', failures, 'timeouts', timeouts)
  call('EXPIRE', key, 86400)
  if op.failure and (timeouts >= op.timeouts or (calls >= op.min_calls and failures / calls > op.failure_rate)) then
    call('HSET', key, 'open_until', int(now + op.open_ms))
    return op.open_ms
  end
  return 0
end

-- A write moves the tools that it names on to a new generation, which no older entry belongs to.
function ops.invalidate(op)
  for _, name in ipairs(op.names) do call('INCR', meter('generation:' .. name)) end
  return true
end

local function generation(name) return tonumber(call('GET', meter('generation:' .. name))) or 0 end

-- The tool's, and the tenant's, which counts its erasures.
function ops.generations(op) return { generation(op.name), generation(op.tenant) } end

-- Returns the entry and its age; or else whether the caller is the one to fetch it.
function ops.cached(op)
  local entry, at = unpack(call('HMGET', cache(op.key), 'entry', 'at'))
  if entry and now - at <= op.ttl_ms then return { entry, now - at } end
  local fetcher = cache(op.key .. ':fetcher')
  call('SET', fetcher, op.fetcher, 'NX', 'PX', op.fetch_ms)
  return { false, call('GET', fetcher) == op.fetcher }
end

function ops.fill_cache(op)
  call('DEL', cache(op.key .. ':fetcher'))
  if not op.entry or generation(op.tenant) ~= op.erasures then return false end
  call('HSET', cache(op.key), 'entry', op.entry, 'at', int(now))
  return call('PEXPIRE', cache(op.key), op.ttl_ms)
end
