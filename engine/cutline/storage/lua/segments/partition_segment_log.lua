-- Stores the result of a client's partitioning of a period's segment log by segment, and removes the
-- partitioned prefix from the log. A client that crashes before this script has changed nothing.
-- Keys and arguments: see shard.lua. Request:
--   periods              one period
--   log_bytes, trailer   the length and the last trailer of the partitioned prefix
--   new_trailer          the trailer of the remaining log
--   puts, deletions      lists of {index in KEYS, the arguments of HSET or HDEL as concatenated MessagePack
--                        values}
--   refill               "begin" or "end", to start or clear the scan of segment_refill.lua
-- Payload: true, or false if another client partitioned the log first.
local shard = require("shard")
local common = require("common")
local periods = require("period")

if shard.is_redefined() then
  return common.reject_request("redefined")
end
local request = shard.request
local period = periods.open_period(request.periods[1])
local key = period.key_prefix .. "segments:log"
local log_suffix = redis.call("GETRANGE", key, request.log_bytes - #request.trailer, -1)
if string.sub(log_suffix, 1, #request.trailer) ~= request.trailer then
  return periods.build_reply("ok", { period }, false)
end
for _, deletion in ipairs(request.deletions) do
  redis.call("HDEL", KEYS[deletion[1]], cmsgpack.unpack(deletion[2]))
end
for _, put in ipairs(request.puts) do
  redis.call("HSET", KEYS[put[1]], cmsgpack.unpack(put[2]))
end
local trailer = request.new_trailer
if period.state.segment_refill_cursor == 2 ^ 52 and not request.refill then
  -- The refill scan has ended since the caller read the log, so flag the work for the next partitioning.
  trailer = string.sub(trailer, 1, -2) .. "\1"
end
redis.call("SET", key, string.sub(log_suffix, #request.trailer + 1) .. trailer)
if request.refill then
  period.state.segment_refill_cursor = request.refill == "begin" and 0 or nil
  periods.store_state(period)
end
return periods.build_reply("ok", { period }, true)
