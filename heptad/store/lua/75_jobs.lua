-- Work for Ray Jobs. A job is listed until it has ended, and its report is kept for a while after.

local JOB_REPORT_KEPT_S = 7 * 86400

function ops.start_job(op)
  if call('HEXISTS', job_report(op.id), 'ending') == 1 then return false end
  call('HSETNX', registry('jobs'), op.id, op.job)
  return call('PUBLISH', prefix .. 'deployed', '')
end

function ops.report_job(op)
  if call('HEXISTS', registry('jobs'), op.id) == 0 then return false end
  call('HSET', job_report(op.id), op.field, op.value)
  call('EXPIRE', job_report(op.id), JOB_REPORT_KEPT_S)
  if op.field == 'ending' then call('HDEL', registry('jobs'), op.id) end
  return true
end

function ops.job(op)
  return { call('HEXISTS', registry('jobs'), op.id) == 1, unpack(call('HMGET', job_report(op.id), 'progress', 'ending')) }
end
