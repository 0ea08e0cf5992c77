-- Runs one short step of the promoter on one period. All progress is stored in the period's state, so any
-- promoter can run the next step, and a crash loses nothing.
-- Request: periods (one), and at most one of
--   start           "tighten" or "reset": begin that task now
--   reserve         add buckets for this many players
--   min_tier_size   make the tier hold at least this many players
-- Otherwise the script runs the task that is due. It reads and writes only the buckets that were declared.
-- Payload: false. The period's update in the reply names the next task.
local shard = require("shard")
local common = require("common")
local records = require("record")
local buckets = require("buckets")
local periods = require("period")
local members = require("member")
local header = require("header")
local generations = require("generations")
local tier = require("tier")
local tier_transition = require("tier_transition")
local record_scan = require("record_scan")

if shard.is_redefined() then
  return common.reject_request("redefined")
end
local rules, request, INFINITY = shard.rules, shard.request, math.huge
local period = periods.open_period(request.periods[1])
local state = period.state
local tasks = {}

local function split_bucket(key, upper_key, middle)
  local unpack_id = require("packed_ids").unpack_id
  local entry_count = require("page").split_page(key, upper_key, function(template, suffix)
    return members.hash_id(unpack_id(template, suffix)) >= middle
  end)
  shard.work = shard.work + 3 + 3 * entry_count
end

function tasks.grow()
  local target =
    math.min(math.ceil((request.reserve or state.player_count) / header.PLAYERS_PER_BUCKET), 2 ^ 26)
  if state.player_count == 0 and not state.repairing then
    state.bucket_count = math.max(state.bucket_count, target)
  end
  while state.bucket_count < target and shard.work < shard.WORK_BUDGET do
    local width, edge = buckets.get_geometry(state.bucket_count)
    local key, upper_key = buckets.format_key(period, edge), buckets.format_key(period, edge + width / 2)
    if not (record_scan.declared_keys[key] and record_scan.declared_keys[upper_key]) then
      return
    end
    split_bucket(key, upper_key, edge + width / 2)
    state.bucket_count = state.bucket_count + 1
  end
end

function tasks.trim()
  tier_transition.trim_tier(period, 400)
end

-- Sets the admission cutoff to infinity and lets trimming lower it again, so that the tier gets the best
-- players under any distribution. The exact cutoff advances only after the scan is complete.
function tasks.refill()
  if not state.refill_cursor then
    state.refill_cursor, state.admission_cutoff, state.admission_member = 0, INFINITY, ""
  end
  state.refill_cursor = record_scan.scan_buckets(period, state.refill_cursor, function(encoded_id, record)
    tier_transition.promote_player(period, encoded_id, record)
  end, function()
    tier_transition.trim_tier(period, 1000)
  end, function(record)
    return records.get_sort_value(record) <= state.admission_cutoff
  end)
  if state.refill_cursor == buckets.HASH_SPACE then
    period.top_changed = state.exact_cutoff <= state.top_cutoff or period.top_changed
    state.refill_cursor, state.exact_cutoff, state.exact_member =
      nil, state.admission_cutoff, state.admission_member
    -- If the cutoff is still infinite, every record is in the tier, so any further players are a miscount.
    state.miscounted = state.admission_cutoff == INFINITY and state.player_count > state.tier_size or nil
  end
end

local function swap_generations()
  tier.flush_logs(period)
  generations.delete_keys(period.key_prefix)
  for _, name in ipairs(generations.KEY_NAMES) do
    if redis.call("EXISTS", period.key_prefix .. "next:" .. name) == 1 then
      redis.call("RENAME", period.key_prefix .. "next:" .. name, period.key_prefix .. name)
    end
  end
  local live = state.next
  state.live, state.next, state.rebuild_cursor, state.log_bytes, state.log_checksum =
    live, nil, nil, live.log_bytes, live.log_checksum
  if state.repairing then
    state.repairing, state.player_count = nil, live.player_count
  end
  live.log_bytes, live.log_checksum, live.player_count, live.retired_count = nil, nil, nil, 0
end

function tasks.rebuild()
  state.rebuild_cursor = record_scan.scan_buckets(period, state.rebuild_cursor, function(encoded_id, record)
    local sort_value = records.get_sort_value(record)
    if
      sort_value > state.admission_cutoff
      or not redis.call("ZSCORE", period.tier_key, members.build_member(encoded_id, record))
    then
      tier_transition.count_in_generation(
        period,
        "next",
        1,
        sort_value,
        members.hash_id(encoded_id),
        encoded_id,
        record
      )
    end
    if state.repairing and records.get_codes(record) ~= "" then
      require("segment_log").add_change(period, false, sort_value, encoded_id, false, record)
    end
    if state.repairing and sort_value % 1 ~= 0 then
      state.fraction_count = state.fraction_count + 1
    end
    shard.work = shard.work + 2
  end)
  if state.rebuild_cursor == buckets.HASH_SPACE then
    swap_generations()
  end
end

tasks.repair = tasks.rebuild

tasks["segment refill"] = function()
  require("segment_refill").run_step(period)
end

-- The caller has converted the buckets that it declared (see periods.is_outdated), so only the cursor moves.
function tasks.migrate()
  local cursor = rules.track and state.migration_cursor or buckets.HASH_SPACE
  while cursor < buckets.HASH_SPACE and record_scan.declared_keys[buckets.get_key(period, cursor)] do
    local start, width = buckets.get_range(cursor, period.width, period.edge)
    cursor = start + width
  end
  state.migration_cursor = cursor < buckets.HASH_SPACE and cursor or nil
end

function tasks.tighten()
  if not state.rebuild_cursor and rules.track and state.player_count > state.tier_size then
    state.rebuild_cursor, state.next = 0, generations.create_next_generation()
  end
end

-- Deletes everything except the records. The repair counts all players as outside the tier, then refills it.
function tasks.reset()
  generations.delete_format_1_keys(period)
  generations.drop_generations(period)
  generations.delete_keys(period.key_prefix .. "next:")
  redis.call("UNLINK", period.tier_key)
  require("segment_log").delete_all(period)
  state.admission_cutoff, state.admission_member, state.exact_cutoff, state.exact_member =
    -INFINITY, "", -INFINITY, ""
  state.tier_size, state.fraction_count, state.repairing, period.top_changed = 0, 0, true, true
  state.rebuild_cursor, state.next, state.miscounted = 0, generations.create_next_generation(), nil
end

if request.start ~= "reset" and periods.is_outdated(period) then
  return periods.build_reply("outdated", { period })
elseif
  request.min_tier_size
  and rules.track
  and state.player_count > state.tier_size
  and not state.refill_cursor
then
  state.extra_capacity = math.max(state.extra_capacity or 0, request.min_tier_size - rules.refill_threshold)
end
local task = request.start or (request.reserve and "grow") or periods.get_due_task(state)
if task and task ~= "drop" and not state.drop_cursor and (period.stored_state or request.reserve) then
  tasks[task]()
  tier.save_period(period)
end
return periods.build_reply("ok", { period })
