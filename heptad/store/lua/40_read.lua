-- Reading runs and reviews, and letting go of runs once they are archived.

local CONVERSATION_TTL_S = 1800

-- A run's status, and the run ahead of it in its conversation if that one waits for a person.
local function glance(run)
  local status, talk = unpack(call('HMGET', header(run), 'status', 'conversation'))
  local ahead = status == 'queued' and talk and call('HGET', conversation(talk), 'active')
  if not ahead then return status, false end
  local its_status, read = unpack(call('HMGET', header(ahead), 'status', 'read'))
  -- Mail that it has yet to read, such as a decision or a cancellation, is about to move it on.
  return status, its_status == 'waiting' and call('LLEN', mail(ahead)) <= (tonumber(read) or 0) and ahead
end

-- Those of these runs that are here, and have nothing to tell yet.
function ops.moving(op)
  local moving = {}
  for _, run in ipairs(op.runs) do
    local status, blocker = glance(run)
    if status == 'running' or (status == 'queued' and not blocker) then moving[#moving + 1] = run end
  end
  return moving
end

-- The journal from a byte offset, and for a follower the draft too: what it lacks, or all if the journal has grown.
function ops.read(op)
  local status, blocker = glance(op.run)
  if not status then return false end
  local lines = call('GETRANGE', journal(op.run), op.offset, -1)
  local drafted = op.draft_bytes and string.match(call('GETRANGE', draft(op.run), 0, 11), '^%d+')
  if not drafted then return { lines, blocker, false } end
  local from = #drafted + 1 + (lines == '' and op.draft_bytes or 0)
  return { lines, blocker, { tonumber(drafted), call('GETRANGE', draft(op.run), from, -1) } }
end

function ops.list_live(op) return call('ZREVRANGE', live(op.tenant), 0, op.most - 1) end

-- The newest runs admitted before a time, and the time back to which that list is complete: 0 for all the way.
function ops.find_live(op)
  local key, before = live(op.tenant), '(' .. int(op.before)
  local floor = call('ZREVRANGEBYSCORE', key, before, '-inf', 'WITHSCORES', 'LIMIT', op.searched, 1)[2] or 0
  local runs, found = call('ZREVRANGEBYSCORE', key, before, floor, 'WITHSCORES'), {}
  for i = 1, #runs, 2 do
    local run, at = runs[i], tonumber(runs[i + 1])
    if #found >= op.most and at < found[#found][1] then return { found, found[#found][1] } end
    local status, agent = unpack(call('HMGET', header(run), 'status', 'agent'))
    if status == (op.status or status) and agent == (op.agent or agent) then
      found[#found + 1] = { at, call('GET', journal(run)) }
    end
  end
  return { found, tonumber(floor) }
end

function ops.review(op)
  local run, position = string.match(op.id, '^(.*)~r(%d+)$')
  return run and call('HGET', header(run), 'review:' .. position)
end

function ops.list_reviews(op)
  local reviews = {}
  for i, id in ipairs(call('ZRANGE', inbox(op.tenant), op.skip, op.skip + op.most - 1)) do
    reviews[i] = ops.review({ id = id })
  end
  return { call('ZCARD', inbox(op.tenant)), reviews }
end

-- Reviews due to be announced. Each comes due again after `retry_ms`, until it is marked delivered or is closed.
function ops.take_outbox(op)
  local due = {}
  for _, id in ipairs(call('ZRANGEBYSCORE', OUTBOX, '-inf', int(now), 'LIMIT', 0, op.most)) do
    local review = ops.review({ id = id })
    if review then
      local age = now - call('ZSCORE', inbox(tenant_of(id)), id)
      call('ZADD', OUTBOX, int(now + math.min(op.retry_ms + age, 3600000)), id)
      due[#due + 1] = { id, review }
    else
      call('ZREM', OUTBOX, id)
    end
  end
  return due
end

function ops.delivered(op) return call('ZREM', OUTBOX, op.id) end

function ops.take_ended(op)
  local runs, bytes = {}, 0
  for i, run in ipairs(call('ZRANGEBYSCORE', ENDED, '-inf', int(now), 'LIMIT', 0, op.most)) do
    local digest, talk, turn = unpack(call('HMGET', header(run), 'digest', 'conversation', 'turn'))
    local lines = call('GET', journal(run))
    runs[i] = { run, lines, digest, talk, tonumber(turn) or false }
    bytes = bytes + #lines
    if bytes > op.most_bytes then break end
  end
  return runs
end

function ops.archive_later(op) return call('ZADD', ENDED, 'XX', int(now + 60000), op.run) end

-- A run with a review still open stays, and is archived again when that closes.
function ops.archived(op)
  for _, copy in ipairs(op.runs) do
    local run, version = unpack(copy)
    local current, owner, reviews, digest, talk =
      unpack(call('HMGET', header(run), 'version', 'owner', 'reviews', 'digest', 'conversation'))
    if tonumber(current) == version then
      call('ZREM', ENDED, run)
      call('ZREM', live(tenant_of(run)), run)
      if reviews == '0' and not owner then
        call('DEL', header(run), journal(run), mail(run), draft(run))
        call('SET', used_id(run), digest, 'PX', ID_GRACE_MS)
        if talk and call('HINCRBY', conversation(talk), 'unarchived', -1) == 0 then
          call('EXPIRE', conversation(talk), CONVERSATION_TTL_S)
        end
      end
    end
  end
  return true
end
