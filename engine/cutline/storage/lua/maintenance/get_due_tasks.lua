-- Reports the due maintenance task of several periods of one shard.
-- Keys and arguments: see shard.lua. KEYS[2] onwards are the periods' states. Request: periods.
-- Payload: false. The period updates in the reply name the tasks.
local shard = require("shard")
local common = require("common")
local header = require("header")
local periods = require("period")

if shard.is_redefined() then
  return common.reject_request("redefined")
end
local open_periods = redis.call("MGET", unpack(KEYS, 2))
for i, assumptions in ipairs(shard.request.periods) do
  open_periods[i] = header.open_period(assumptions, open_periods[i])
end
return periods.build_reply("ok", open_periods)
