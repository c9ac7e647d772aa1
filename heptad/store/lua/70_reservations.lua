-- A plan's locks and quotas, taken all or none. An app keeps them in one partition, with its quotas.

local ENDED_KEPT_S = 86400 -- so that a replaced owner cannot reserve for a run that has ended

local function give_back_quotas(key)
  local fields = call('HGETALL', key)
  for i = 1, #fields, 2 do
    local day = string.match(fields[i], '^quota (.*)')
    if day then
      if call('EXISTS', day) == 1 then call('DECRBY', day, fields[i + 1]) end
      call('HDEL', key, fields[i])
    end
  end
end

-- A child works under its ancestors' locks, since they wait for it.
local function is_within(run, other) return string.sub(run .. '~', 1, #other + 1) == other .. '~' end

-- So each of them that has a plan also waits for the lock that the child does. With no `name`, it waits no more.
local function note_wait(run, name)
  local above = string.match(run, '^(.*)~')
  while above do
    if not name then
      call('HDEL', reservation(above), 'wait ' .. run)
    elseif call('HEXISTS', reservation(above), 'plan') == 1 then
      call('HSET', reservation(above), 'wait ' .. run, name)
    end
    above = string.match(above, '^(.*)~')
  end
end

local function waits_for(holder, run, seen)
  if is_within(run, holder) then return true end
  seen[holder] = true
  local fields = call('HGETALL', reservation(holder))
  for i = 1, #fields, 2 do
    local following = string.match(fields[i], '^wait ') and call('GET', fields[i + 1])
    if following and not seen[following] and waits_for(following, run, seen) then return true end
  end
  return false
end

function ops.reserve_plan(op)
  local key = reservation(op.run)
  if (tonumber(call('HGET', key, 'plan')) or 0) >= op.plan or call('HEXISTS', key, 'ended') == 1 then return { 'held' } end
  local free = {}
  note_wait(op.run)
  for _, name in ipairs(op.locks) do
    local holder = call('GET', lock(tenant_of(op.run), name))
    if not holder then free[#free + 1] = lock(tenant_of(op.run), name) end
    if holder and not is_within(op.run, holder) then
      if waits_for(holder, op.run, {}) then return { 'deadlock' } end
      note_wait(op.run, lock(tenant_of(op.run), name))
      return { 'locked' }
    end
  end
  give_back_quotas(key)
  for _, quota in ipairs(op.quotas) do
    local name, count, per_day = unpack(quota)
    if (tonumber(call('GET', quota_today(name))) or 0) + count > per_day then return { 'spent', name } end
  end
  for _, quota in ipairs(op.quotas) do
    local day = quota_today(quota[1])
    call('INCRBY', day, quota[2])
    call('EXPIRE', day, 86400)
    call('HSET', key, 'quota ' .. day, quota[2])
  end
  for _, name in ipairs(free) do
    call('SET', name, op.run)
    call('HSET', key, 'lock ' .. name, 1)
  end
  call('HSET', key, 'plan', op.plan)
  return { 'held' }
end

function ops.release_plan(op)
  local key = reservation(op.run)
  note_wait(op.run)
  give_back_quotas(key)
  for _, field in ipairs(call('HKEYS', key)) do
    local name = string.match(field, '^lock (.*)')
    if name then call('DEL', name) end
  end
  call('DEL', key)
  call('HSET', key, 'ended', 1)
  return call('EXPIRE', key, ENDED_KEPT_S)
end
