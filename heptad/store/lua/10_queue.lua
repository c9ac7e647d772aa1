-- Queues, leases and mail: how a run gets an owner.

local DEATHS_BEFORE_ALONE = 3
local STRAGGLER_S = 1200 -- TCP may deliver a request this long after its sender gave up on it
local URGENT = 0 -- a score below this is claimed even by an instance that is full

local function running(tenant) return meter('running:' .. tenant) end -- set, for a tenant with a cap on them
local function spent_today(tenant) return quota_today('tenant:' .. tenant) end -- hash

-- A run has left its owner. `spent` is its tokens and cost, given once, when it ends.
local function account(run, spent)
  local tenant = tenant_of(run)
  if call('SREM', running(tenant), run) == 1 then pools_to_wake[call('HGET', header(run), 'pool')] = true end
  if not spent then return end
  local key = spent_today(tenant)
  if call('HINCRBY', key, 'tokens', int(spent[1])) == spent[1] then call('EXPIRE', key, 86400) end
  if spent[2] > 0 then call('HINCRBY', key, 'nanocost', int(math.min(spent[2] * 1e9 + 0.5, 1e15))) end
end

function ops.usage(op)
  local tokens, cost = unpack(call('HMGET', spent_today(op.tenant), 'tokens', 'nanocost'))
  return { tokens or '0', cost or '0', call('HGET', QUEUED, op.tenant) or '0' }
end

local function push(run, pool, deployment, score)
  local lane = deployment .. ':' .. tenant_of(run)
  call('ZADD', queue(pool, lane), 'LT', int(score), run)
  call('SADD', lanes(pool), lane)
  pools_to_wake[pool] = true
end

local function enqueue(run, urgent)
  local owner, pool, deployment, score, deaths =
    unpack(call('HMGET', header(run), 'owner', 'pool', 'deployment', 'score', 'deaths'))
  if owner or not pool then return end
  call('SREM', running(tenant_of(run)), run)
  if (tonumber(deaths) or 0) >= DEATHS_BEFORE_ALONE then pool = pool .. '.alone' end
  push(run, pool, deployment, urgent and URGENT - 1 or score)
end

-- Gives a run an input from outside. Returns false if the run is past caring.
local function post(run, event, urgent)
  local status, owner, pool, reviews = unpack(call('HMGET', header(run), 'status', 'owner', 'pool', 'reviews'))
  if not status or (ENDS[status] and reviews == '0') then return false end
  call('RPUSH', mail(run), event)
  if owner then
    call('SADD', unread(owner), run)
    pools_to_wake[pool] = true
  else
    enqueue(run, urgent)
  end
  return true
end

function ops.post(op) return post(op.run, op.event, op.urgent) end

local function reap()
  for _, owner in ipairs(call('ZRANGEBYSCORE', LEASES, '-inf', int(now))) do
    for _, run in ipairs(call('HKEYS', owned(owner))) do
      call('HDEL', header(run), 'owner', 'token')
      call('HINCRBY', header(run), 'deaths', 1)
      enqueue(run)
    end
    call('DEL', owned(owner), unread(owner))
    call('ZREM', LEASES, owner)
  end
  for _, run in ipairs(call('ZRANGEBYSCORE', TIMERS, '-inf', int(now), 'LIMIT', 0, 1000)) do
    call('ZREM', TIMERS, run)
    enqueue(run)
  end
end

function ops.renew(op) return call('ZADD', LEASES, int(now + op.lease_ms), op.owner) end

-- A deployment serves its own runs while some process holds it. The latest one also serves those left by others.
local function serving(pool, deployment)
  if alive(HELD, deployment) then return deployment end
  return call('HGET', registry('latest'), string.match(pool, '^[^.]*'))
end

local function take(op, taken, popped, capped)
  for i = 1, #popped, 2 do
    local run = popped[i]
    local key = header(run)
    local status, owner, started = unpack(call('HMGET', key, 'status', 'owner', 'started'))
    if status and not owner then
      if started then call('DEL', draft(run)) else call('HINCRBY', QUEUED, tenant_of(run), -1) end
      if capped then call('SADD', running(tenant_of(run)), run) end
      call('HSET', key, 'owner', op.owner, 'token', op.token, 'started', 1)
      call('HSET', owned(op.owner), run, op.token)
      taken[#taken + 1] = run
    end
  end
end

local function take_fairly(op)
  local taken, mine = {}, {}
  for _, lane in ipairs(call('SMEMBERS', lanes(op.pool))) do
    if serving(op.pool, string.match(lane, '^[^:]*')) == op.deployment then mine[#mine + 1] = lane end
  end
  table.sort(mine)
  for i = 1, #mine do
    local lane = mine[(i + op.turn) % #mine + 1]
    local key = queue(op.pool, lane)
    local share = math.ceil(math.max(0, op.room - #taken) / (#mine - i + 1))
    local tenant = string.match(lane, ':(.*)')
    local own_cap, common_cap = unpack(call('HMGET', registry('running_caps'), tenant, '*'))
    local cap = tonumber(own_cap or common_cap)
    if cap then share = math.min(share, cap - call('SCARD', running(tenant))) end
    if share <= 0 and op.urgent and (cap or op.room == 0) then
      share = math.min(64, call('ZCOUNT', key, '-inf', '(' .. URGENT))
    end
    if share > 0 then take(op, taken, call('ZPOPMIN', key, share), cap) end
    if call('EXISTS', key) == 0 then call('SREM', lanes(op.pool), lane) end
  end
  return taken
end

-- An instance's heartbeat: renews its lease, and brings it new runs and its runs' mail.
function ops.claim(op)
  ops.renew(op)
  call('ZADD', instances(op.deployment), int(now + op.lease_ms), op.owner)
  call('PEXPIRE', instances(op.deployment), op.lease_ms)
  reap()
  local taken = {}
  if op.turn > (tonumber(call('GET', last_claim(op.owner))) or -1) then
    call('SET', last_claim(op.owner), op.turn, 'EX', STRAGGLER_S)
    taken = take_fairly(op)
  else -- a copy takes nothing more, since it may be the one whose reply nobody waits for
    local tokens = call('HGETALL', owned(op.owner))
    for i = 1, #tokens, 2 do
      if tokens[i + 1] == op.token then taken[#taken + 1] = tokens[i] end
    end
  end
  local runs, letters = {}, {}
  for i, run in ipairs(taken) do
    local read, deaths, talk = unpack(call('HMGET', header(run), 'read', 'deaths', 'conversation'))
    read = tonumber(read) or 0
    runs[i] = { run, call('GET', journal(run)), tonumber(deaths) or 0, talk, read, call('LRANGE', mail(run), read, -1) }
  end
  for i, run in ipairs(call('SMEMBERS', unread(op.owner))) do
    local read = tonumber(call('HGET', header(run), 'read')) or 0
    letters[i] = { run, read, call('LRANGE', mail(run), read, -1) }
  end
  return { runs, letters, tonumber(call('HGET', registry('config'), 'current')) or 0 }
end

function ops.served(op) return call('EXISTS', instances(op.deployment)) == 1 end

-- Whether a gateway is still up, or these deployments have runs queued or under way.
function ops.busy(op)
  if alive(LEASES, op.gateway) then return true end
  for _, target in ipairs(op.targets) do
    local pool, deployment = unpack(target)
    for _, lane in ipairs(call('SMEMBERS', lanes(pool))) do
      if string.match(lane, '^[^:]*') == deployment then return true end
    end
    for _, owner in ipairs(call('ZRANGEBYSCORE', instances(deployment), int(now), '+inf')) do
      if call('EXISTS', owned(owner)) == 1 then return true end
    end
  end
  return false
end

-- The supervisor's heartbeat: what is wanted, and how many runs wait for each deployment.
function ops.survey()
  reap()
  call('ZREMRANGEBYSCORE', HELD, '-inf', int(now))
  local backlog = {}
  for _, name in ipairs(call('HKEYS', registry('latest'))) do
    for _, pool in ipairs({ name, name .. '.alone' }) do
      for _, lane in ipairs(call('SMEMBERS', lanes(pool))) do
        local deployment = serving(pool, string.match(lane, '^[^:]*'))
        backlog[#backlog + 1] = { deployment, pool ~= name, call('ZCARD', queue(pool, lane)) }
      end
    end
  end
  return { call('ZRANGE', HELD, 0, -1), call('HVALS', registry('latest')), backlog, call('ZCARD', ENDED) }
end
