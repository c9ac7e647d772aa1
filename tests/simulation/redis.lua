-- As much of Redis as Heptad's script uses, in memory. Nothing expires: a key with a lifetime is only marked.

local data, expiring, now, woken
local commands = {}

local function text(value) return type(value) == 'number' and string.format('%.17g', value) or value end

local function members(key)
  local names = {}
  for name in pairs(data[key] or {}) do names[#names + 1] = name end
  table.sort(names)
  return names
end

local function made(key)
  data[key] = data[key] or {}
  return data[key]
end

local function drop_if_empty(key)
  if data[key] and next(data[key]) == nil then data[key], expiring[key] = nil, nil end
end

local function field(key, name) return data[key] and data[key][text(name)] or false end

local function remove(key, ...)
  local removed = 0
  for _, name in ipairs({ ... }) do
    if field(key, name) then data[key][text(name)], removed = nil, removed + 1 end
  end
  drop_if_empty(key)
  return removed
end

local function slice(list, first, last)
  first, last = tonumber(first), tonumber(last)
  return { unpack(list, first + 1, last < 0 and #list + last + 1 or math.min(#list, last + 1)) }
end

local function by_score(key)
  local names, scores = members(key), data[key]
  table.sort(names, function(a, b) return scores[a] < scores[b] or (scores[a] == scores[b] and a < b) end)
  return names
end

local function bound(limit) return limit == '-inf' and -math.huge or limit == '+inf' and math.huge or tonumber(limit) end

function commands.TIME() return { math.floor(now / 1000), now % 1000 * 1000 } end
function commands.INFO() return 'used_memory:0\nmaxmemory:1000000000' end
function commands.PUBLISH(channel) woken = woken or string.find(channel, ':wake:', 1, true) ~= nil end

function commands.EXISTS(key) return data[key] and 1 or 0 end
function commands.PERSIST(key) expiring[key] = nil end
function commands.EXPIRE(key) expiring[key] = data[key] and true end
commands.PEXPIRE = commands.EXPIRE
function commands.DEL(...)
  for _, key in ipairs({ ... }) do data[key], expiring[key] = nil, nil end
end

function commands.GET(key) return data[key] or false end
function commands.SET(key, value, lifetime) data[key], expiring[key] = text(value), lifetime end
function commands.APPEND(key, more) data[key] = (data[key] or '') .. more end

commands.HGET, commands.HDEL, commands.HKEYS = field, remove, members
function commands.HEXISTS(key, name) return field(key, name) and 1 or 0 end
function commands.HMGET(key, ...)
  local values, hash = { ... }, data[key] or {}
  for i = 1, #values do values[i] = hash[values[i]] or false end
  return values
end
function commands.HSET(key, ...)
  local hash, given = made(key), { ... }
  for i = 1, select('#', ...), 2 do
    assert(given[i + 1], 'Command arguments must be strings or integers')
    hash[text(given[i])] = text(given[i + 1])
  end
end
function commands.HSETNX(key, name, value)
  if field(key, name) then return 0 end
  commands.HSET(key, name, value)
  return 1
end
function commands.HINCRBY(key, name, by)
  local sum = (field(key, name) or 0) + by
  commands.HSET(key, name, sum)
  return sum
end
function commands.HVALS(key)
  local values = members(key)
  for i, name in ipairs(values) do values[i] = data[key][name] end
  return values
end
function commands.HGETALL(key)
  local flat = {}
  for i, name in ipairs(members(key)) do flat[2 * i - 1], flat[2 * i] = name, data[key][name] end
  return flat
end

commands.SREM, commands.SMEMBERS = remove, members
commands.SCARD = function(key) return #members(key) end
function commands.SADD(key, name) made(key)[name] = true end

function commands.LLEN(key) return #(data[key] or {}) end
function commands.LRANGE(key, first, last) return slice(data[key] or {}, first, last) end
function commands.RPUSH(key, value) table.insert(made(key), value) end
function commands.LPOP(key)
  local first = table.remove(data[key] or {}, 1)
  drop_if_empty(key)
  return first or false
end
function commands.LREM(key, _, value)
  for i, each in ipairs(data[key] or {}) do
    if each == value then table.remove(data[key], i) break end
  end
  drop_if_empty(key)
end

commands.ZREM = remove
function commands.ZCARD(key) return #members(key) end
function commands.ZSCORE(key, name) return text(field(key, name)) end
function commands.ZRANGE(key, first, last) return slice(by_score(key), first, last) end
function commands.ZADD(key, flag, score, name)
  if not name then flag, score, name = nil, flag, score end
  local old = field(key, name)
  if (flag == 'XX' and not old) or (flag == 'LT' and old and old <= tonumber(score)) then return 0 end
  made(key)[name] = tonumber(score)
  return old and 0 or 1
end
function commands.ZRANGEBYSCORE(key, least, most, _, _, limit)
  local names = {}
  if not data[key] then return names end
  for _, name in ipairs(by_score(key)) do
    local score = data[key][name]
    if score >= bound(least) and score <= bound(most) and #names ~= limit then names[#names + 1] = name end
  end
  return names
end
function commands.ZREMRANGEBYSCORE(key, least, most) remove(key, unpack(commands.ZRANGEBYSCORE(key, least, most))) end
function commands.ZPOPMIN(key, count)
  local flat = {}
  for i, name in ipairs(slice(by_score(key), 0, count - 1)) do
    flat[2 * i - 1], flat[2 * i] = name, text(data[key][name])
    remove(key, name)
  end
  return flat
end

local function same(value) return value end
cmsgpack = { pack = same, unpack = same }
redis = { call = function(name, ...) return (commands[name] or error('redis.lua lacks ' .. name))(...) end }

local server = { command = redis.call }

function server.flush() data, expiring = {}, {} end

function server.evaluate(script, prefix, time, ops)
  KEYS, ARGV, now, woken = { prefix }, { ops }, time, false
  return script(), woken
end

function server.lasting_keys()
  local keys = {}
  for key in pairs(data) do
    if not expiring[key] then keys[#keys + 1] = key end
  end
  table.sort(keys)
  return keys
end

return server
