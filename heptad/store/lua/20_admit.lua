-- Admission, and the turn-taking of conversations.

local BYTES_PER_QUEUED_RUN = 16384 -- what each is expected to need before it is archived
local MEMORY_SHARE = 0.8
local memory_left, config_version -- each is read once for a batch

local function memory_is_short()
  if not memory_left then
    local info = call('INFO', 'memory')
    local limit = tonumber(string.match(info, '\nmaxmemory:(%d+)'))
    if limit == 0 then limit = tonumber(string.match(info, 'total_system_memory:(%d+)')) or math.huge end
    memory_left = MEMORY_SHARE * limit - tonumber(string.match(info, 'used_memory:(%d+)'))
    for _, queued in ipairs(call('HVALS', QUEUED)) do memory_left = memory_left - queued * BYTES_PER_QUEUED_RUN end
  end
  memory_left = memory_left - BYTES_PER_QUEUED_RUN
  return memory_left < 0
end

local function known(op)
  local digest = call('HGET', header(op.run), 'digest') or call('GET', used_id(op.run))
  if not digest then return nil end
  local first, alias = string.match(digest, '^([^>]*)>?(.*)')
  if first ~= op.digest then return { 'conflict' } end
  return { 'known', alias }
end

function ops.recall(op) return known(op) or { 'unknown', now } end

-- An id's own partition vouches for it while its run lives in its conversation's.
function ops.reserve(op)
  local digest = call('HGET', header(op.run), 'digest') or call('GET', used_id(op.run))
  if digest and string.match(digest, '^[^>]*') ~= op.digest then return false end
  if not digest then call('SET', used_id(op.run), op.digest .. '>elsewhere') end
  return true
end

function ops.unreserve(op) return call('PEXPIRE', used_id(op.run), ID_GRACE_MS) end

local function create(op)
  local score = (100 - op.priority) * 1e13 + now
  call('HSET', header(op.run), 'digest', op.digest, 'status', 'queued', 'version', op.version, 'reviews', 0,
    'agent', op.agent, 'pool', op.pool, 'deployment', op.deployment, 'score', int(score))
  call('SET', journal(op.run), op.journal)
  call('ZADD', live(tenant_of(op.run)), int(now), op.run)
  call('HINCRBY', QUEUED, tenant_of(op.run), 1)
  if op.conversation then
    local key = conversation(op.conversation)
    call('HSET', header(op.run), 'conversation', op.conversation)
    call('HINCRBY', key, 'unarchived', 1)
    call('PERSIST', key)
    if call('HSETNX', key, 'active', op.run) == 0 then return call('RPUSH', line(op.conversation), op.run) end
  end
  push(op.run, op.pool, op.deployment, score)
end

function ops.admit(op)
  local earlier = known(op)
  if earlier then return earlier end
  config_version = config_version or tonumber(call('HGET', registry('config'), 'current')) or 0
  if op.config and op.config < config_version then return { 'reconfigured', config_version } end
  if op.refused then return { 'refused' } end
  if op.checked_at and now - op.checked_at >= ID_GRACE_MS then return { 'stale' } end
  local active = op.conversation and call('HGET', conversation(op.conversation), 'active')
  local questions = active and not op.supersede and call('HGET', header(active), 'question') or ''
  for position, path in string.gmatch(questions, '(%d+)(%S*)') do -- the path leads to a child that asks
    if call('HEXISTS', header(active .. path), 'review:' .. position) == 1 then
      return { 'asked', active .. path, tonumber(position) }
    end
  end
  if active and op.refuse_if_busy then return { 'busy', active } end
  local queued = tonumber(call('HGET', QUEUED, tenant_of(op.run))) or 0
  if queued >= op.max_queued then return { 'full', queued } end
  if memory_is_short() then return { 'memory' } end
  if active and op.supersede then
    post(active, op.supersede, true)
    for _, run in ipairs(call('LRANGE', line(op.conversation), 0, -1)) do post(run, op.supersede, true) end
  end
  create(op)
  local held_up = active and not op.supersede and call('HGET', header(active), 'status') == 'waiting'
  return { 'admitted', held_up or false } -- a nil would shorten the list
end

local function leave_conversation(run, name)
  local key = conversation(name)
  if call('HGET', key, 'active') ~= run then return call('LREM', line(name), 1, run) end
  local following = call('LPOP', line(name))
  if not following then return call('HDEL', key, 'active') end
  call('HSET', key, 'active', following)
  enqueue(following)
end

local TURNS_KEPT = 1000

local function add_turn(run, name, turn)
  local number = call('HINCRBY', conversation(name), 'turns', 1) - 1
  call('HSET', conversation(name), number, turn)
  call('HSET', header(run), 'turn', number)
  if tonumber(call('HGET', conversation(name), 'unarchived')) < TURNS_KEPT then
    call('HDEL', conversation(name), number - TURNS_KEPT)
  end
end

-- Up to `most` turns before `last`, or the latest. `seed` is the archive's count, for a conversation picked up again.
function ops.turns(op)
  local key = conversation(op.conversation)
  if op.seed and call('EXISTS', key) == 1 then call('HSETNX', key, 'turns', op.seed) end
  local last = op.last or tonumber(call('HGET', key, 'turns'))
  if not last then return false end
  local turns = {}
  for number = math.max(0, last - op.most), last - 1 do turns[#turns + 1] = call('HGET', key, number) end
  return { last, turns }
end

function ops.warm_turns(op)
  local key = conversation(op.conversation)
  if call('EXISTS', key) == 0 then return false end
  for _, turn in ipairs(op.turns) do call('HSETNX', key, turn[1], turn[2]) end
  return true
end
