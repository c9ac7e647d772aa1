-- One operation's error does not touch its batch-mates.

local replies = {}
for i, op in ipairs(cmsgpack.unpack(ARGV[1])) do
  local ok, reply = pcall(ops[op.op], op)
  if ok then replies[i] = reply or false else replies[i] = { error = tostring(type(reply) == 'table' and reply.err or reply) } end
end
for pool in pairs(pools_to_wake) do call('PUBLISH', prefix .. 'wake:' .. string.match(pool, '^[^.]*'), '') end
if #settled > 0 then call('PUBLISH', prefix .. 'settled', cmsgpack.pack(settled)) end
return cmsgpack.pack(replies)
