-- The hot tier of memory, and erasing what is live.

local HOT_TTL_S = 1800
local CHANGE_KEPT_MS = 60000

local function hot(scope) return cache('hot:' .. scope) end
local function hot_change(scope) return cache('hot-change:' .. scope) end -- when its memories last changed

function ops.turns_from(op)
  local key = conversation(op.conversation)
  local last = tonumber(call('HGET', key, 'turns'))
  if not last or last - op.first > op.most then return false end
  local turns = {}
  for number = op.first, last - 1 do turns[#turns + 1] = call('HGET', key, number) end
  return turns
end

-- The entries; or else the time, which `heat` needs to tell that nothing has changed since.
function ops.hot(op) return call('GET', hot(op.scope)) or now end

function ops.heat(op)
  local changed = tonumber(call('GET', hot_change(op.scope))) or 0
  if changed >= op.since or now - op.since >= CHANGE_KEPT_MS or memory_is_short(1) then return false end
  call('SET', hot(op.scope), op.entries, 'EX', HOT_TTL_S)
  return true
end

function ops.chill(op)
  call('SET', hot_change(op.scope), int(now), 'PX', CHANGE_KEPT_MS)
  return call('DEL', hot(op.scope))
end

function ops.live_runs(op) return call('ZRANGE', live(op.tenant), 0, -1) end

-- For an archived run that is still here, because a review of it is open.
function ops.erase_run(op)
  local run = op.run
  for _, field in ipairs(call('HKEYS', header(run))) do
    local position = string.match(field, '^review:(%d+)')
    if position then close_review(run, position) end
  end
  for _, set in ipairs({ ENDED, TIMERS }) do call('ZREM', set, run) end
  return call('DEL', header(run), journal(run), mail(run), draft(run), used_id(run))
end

-- One that a new run has joined meanwhile keeps that run, and nothing else.
function ops.erase_conversation(op)
  local key = conversation(op.conversation)
  local active = call('HGET', key, 'active')
  call('DEL', key)
  if active then call('HSET', key, 'active', active, 'turns', 0, 'unarchived', 1 + call('LLEN', line(op.conversation))) end
  return true
end

local function scan(op, pattern) return unpack(call('SCAN', op.cursor, 'MATCH', pattern, 'COUNT', 500)) end

function ops.erase_cached(op)
  local cursor, keys = scan(op, cache(op.owner .. ':*'))
  for _, key in ipairs(keys) do call('DEL', key) end
  return { cursor, {} }
end

-- All that is held for a tenant and has one of these marks: journals, mail, outcomes, turns and cached results.
function ops.texts_with(op)
  local cursor, keys = scan(op, prefix .. '*:' .. op.tenant .. ':*')
  local found = {}
  for _, key in ipairs(keys) do
    local kind = call('TYPE', key).ok
    local texts = kind == 'string' and { call('GET', key) }
      or kind == 'list' and call('LRANGE', key, 0, -1)
      or kind == 'hash' and call('HVALS', key)
      or {}
    for _, text in ipairs(texts) do
      for _, mark in ipairs(op.marks) do
        if string.find(text, mark, 1, true) then found[#found + 1] = text end
      end
    end
  end
  return { cursor, found }
end
