-- What an owner writes, and what executors and reviewers write beside it.

local function announce(run) call('PUBLISH', prefix .. 'feed:' .. run, '') end

local function close_review(run, position)
  call('ZREM', inbox(tenant_of(run)), run .. '~r' .. position)
  return call('HDEL', header(run), 'review:' .. position) == 1
end

local function save_reviews(op)
  for _, review in ipairs(op.opened or {}) do
    local position, shown = unpack(review)
    local id = op.run .. '~r' .. position
    call('HSET', header(op.run), 'review:' .. position, shown)
    call('ZADD', inbox(tenant_of(op.run)), int(now), id)
    if call('HEXISTS', registry('webhooks'), tenant_of(op.run)) == 1 then call('ZADD', OUTBOX, int(now), id) end
  end
  for _, position in ipairs(op.closed or {}) do close_review(op.run, position) end
  if op.questions then call('HSET', header(op.run), 'question', op.questions) end
  call('HINCRBY', header(op.run), 'reviews', #(op.opened or {}) - #(op.closed or {}))
end

local function release(op, owner, talk, ended_before)
  local key, run = header(op.run), op.run
  call('HDEL', key, 'owner', 'token', 'deaths')
  call('HDEL', owned(owner), run)
  account(run, op.spent)
  local has_mail = call('LLEN', mail(run)) > op.read
  if has_mail then call('SREM', unread(owner), run) end
  if talk and op.turn and not ended_before then add_turn(run, talk, op.turn) end
  if talk and op.leave then leave_conversation(run, talk) end
  if ENDS[op.status] then call('ZADD', ENDED, int(now), run) end
  if op.wake_in_ms then call('ZADD', TIMERS, int(now + op.wake_in_ms), run) else call('ZREM', TIMERS, run) end
  if has_mail and not (ENDS[op.status] and call('HGET', key, 'reviews') == '0') then enqueue(run, true) end
  if op.hand_over then enqueue(run) end
  if op.status ~= 'running' then settled[#settled + 1] = { run, op.view or false } end
end

function ops.commit(op)
  local key, run = header(op.run), op.run
  local token, version, owner, status, effect, deaths, talk =
    unpack(call('HMGET', key, 'token', 'version', 'owner', 'status', 'effect', 'deaths', 'conversation'))
  if token ~= op.token then return false end -- the owner fence
  version = tonumber(version)
  if version ~= op.base then return version == op.version end -- stale, unless it is this commit sent again
  call('APPEND', journal(run), op.journal)
  call('HSET', key, 'version', op.version, 'status', op.status)
  if op.effect ~= (tonumber(effect) or 0) then
    if effect then call('HDEL', key, 'claimant', 'outcome', 'given_up') end
    call('HSET', key, 'effect', op.effect)
  end
  if deaths and op.progress then call('HDEL', key, 'deaths') end
  if op.read > 0 then
    call('HSET', key, 'read', op.read)
    if call('LLEN', mail(run)) <= op.read then call('SREM', unread(owner), run) end
  end
  if op.opened or op.closed then save_reviews(op) end
  for _, child in ipairs(op.children or {}) do create(child) end
  for _, letter in ipairs(op.letters or {}) do ops.post(letter) end
  if op.release then release(op, owner, talk, ENDS[status]) end
  announce(run)
  return true
end

-- An owner that cannot go on with a run gives it back, to be tried again later.
function ops.abandon(op)
  local token, owner = unpack(call('HMGET', header(op.run), 'token', 'owner'))
  if token ~= op.token then return false end
  if op.event then post(op.run, op.event) end
  call('HDEL', header(op.run), 'owner', 'token')
  call('HDEL', owned(owner), op.run)
  call('SREM', unread(owner), op.run)
  account(op.run)
  return call('ZADD', TIMERS, int(now + op.wake_in_ms), op.run)
end

function ops.stream(op)
  if call('HGET', header(op.run), 'token') ~= op.token then return false end
  if op.offset == 0 then call('DEL', draft(op.run)) end
  if call('STRLEN', draft(op.run)) == op.offset then call('APPEND', draft(op.run), op.text) end
  announce(op.run)
  return true
end

-- A review is decided once. `nonce` tells a resend from a second reviewer.
function ops.answer(op)
  local key, field = header(op.run), 'answer:' .. op.position
  if call('HGET', key, field) == op.nonce then return true end
  if not close_review(op.run, op.position) then return false end
  call('HSET', key, field, op.nonce)
  local root = string.match(op.run, '^[^~]*') -- the conversation's run, if a child of it asked
  if op.message then call('SET', used_id(op.message), op.digest .. '>' .. root, 'EX', 30 * 86400) end
  return post(op.run, op.event)
end

-- Effects run one at a time, so the header has one place for the claim and its outcome.
function ops.claim_effect(op)
  local key = header(op.run)
  local token, effect, claimant, outcome, given_up =
    unpack(call('HMGET', key, 'token', 'effect', 'claimant', 'outcome', 'given_up'))
  if tonumber(effect) ~= op.call or outcome or given_up then return false end -- the pending fence
  if claimant then return claimant == op.claimant end -- the claim fence
  if token ~= op.token then return false end -- the lease fence
  call('HSET', key, 'claimant', op.claimant)
  ops.renew(op)
  return true
end

function ops.record_effect(op)
  local effect, outcome, given_up = unpack(call('HMGET', header(op.run), 'effect', 'outcome', 'given_up'))
  local current = tonumber(effect) == op.call
  if current and not outcome then call('HSET', header(op.run), 'outcome', op.event) end
  local too_late = not current or given_up or (outcome and outcome ~= op.event)
  if too_late and op.final then post(op.run, op.event) end
  return true
end

-- What became of an effect. With `veto`, one that nobody has claimed is closed with that outcome and can never run.
function ops.trace_effect(op)
  local key = header(op.run)
  local token, effect, claimant, outcome = unpack(call('HMGET', key, 'token', 'effect', 'claimant', 'outcome'))
  if token ~= op.token or tonumber(effect) ~= op.call then return { 'gone' } end
  if outcome then return { 'recorded', outcome } end
  if not claimant then
    if not op.veto then return { 'unclaimed' } end
    call('HSET', key, 'outcome', op.veto)
    return { 'recorded', op.veto }
  end
  if not op.overdue and alive(LEASES, string.match(claimant, '^[^#]*')) then return { 'running' } end
  call('HSET', key, 'given_up', 1)
  return { 'lost', claimant }
end
