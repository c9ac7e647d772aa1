-- A notice is Heptad's own run, so no quota holds it back. Its agent's latest deployment serves it.

function ops.admit_notice(op)
  op.digest, op.version, op.priority = 'notice', 1, 0
  op.deployment = call('HGET', registry('latest'), op.pool)
  if known(op) or not op.deployment then return false end
  create(op)
  return true
end
