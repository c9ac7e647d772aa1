-- Ended runs that wait to be rehearsed by both versions of a release, and what came of it.

local SHADOW_KEPT_S = 86400

function ops.offer_shadow(op)
  local hour = meter('shadow:' .. op.deployments[1] .. ':' .. math.floor(now / 3600000))
  if call('INCR', hour) == 1 then call('EXPIRE', hour, 3600) end
  if tonumber(call('GET', hour)) > op.per_hour then return false end
  for _, deployment in ipairs(op.deployments) do
    call('RPUSH', rehearsals(deployment), op.run)
    call('EXPIRE', rehearsals(deployment), SHADOW_KEPT_S)
    call('PUBLISH', prefix .. 'shadow:' .. deployment, '')
  end
  return true
end

-- A resend passes one run over, which a sample can bear.
function ops.take_shadow(op) return call('LPOP', rehearsals(op.deployment)) end
