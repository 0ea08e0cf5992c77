-- Replaces the sketches of a period of format 1 with a summary that the caller has made from its bands.
-- Those bands cannot change in between, because clients of either format are refused.
-- Request: periods (one), and the summary's `bands` and `widest`. ARGV[3] is the summary. Payload: false.
local shard = require("shard")
local common = require("common")
local periods = require("period")
local generations = require("generations")
local log = require("log")

if shard.is_redefined() then
  return common.reject_request("redefined")
end
local request = shard.request
local period = periods.open_period(request.periods[1])
local state, old_generation = period.state, period.state.live
if state.needs_migration then
  generations.delete_format_1_keys(period)
  if old_generation then
    state.live = generations.create_generation()
    state.live.stride, state.live.sample_size =
      math.max(old_generation.stride, state.live.stride), old_generation.sample_size
    -- Its bands nest deeply, so the promoter may rebuild them at once if they are many.
    state.live.band_count, state.live.max_bounds_width, state.live.retired_count =
      request.band_count, request.max_bounds_width, state.player_count + 1
    redis.call("SET", period.key_prefix .. "summary", ARGV[3])
    log.append_entries(period.key_prefix, state, {})
  end
  if state.rebuild_cursor then
    state.rebuild_cursor, state.next = 0, generations.create_next_generation()
    state.fraction_count = state.repairing and 0 or state.fraction_count
  end
  periods.store_state(period)
end
return periods.build_reply("ok", { period })
