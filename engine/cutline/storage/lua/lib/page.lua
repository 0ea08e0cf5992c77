-- Inserts into, deletes from and splits a page. storage/codec/pages.py describes the format.
-- Positions count from 1. A run's `layout` is the three header bytes after its count.
local page = {}

local byte, char, sub = string.byte, string.char, string.sub
local TEMPLATE_MARKER, MAX_RUN_ENTRIES, STRING_OVERHEAD_BYTES = 255, 254, 6

-- Calls visit(template, layout, first, last) with the positions of each run's entries, if `visit` is given.
-- Returns the number of bytes in use and the last template.
local function walk_runs(bytes, visit)
  local start, template = 1, nil
  while true do
    local count, length, _, payload_bytes = byte(bytes, start, start + 3)
    if not count or count == 0 then
      return start - 1, template
    elseif count == TEMPLATE_MARKER then
      template, start = sub(bytes, start + 2, start + 1 + length), start + 2 + length
    else
      local last = start + 3 + count * (length + 1 + payload_bytes)
      if visit then
        visit(template, sub(bytes, start + 1, start + 3), start + 4, last)
      end
      start = last + 1
    end
  end
end

-- `runs` collects entries by template and layout, for `save_runs`.
local function add_entries(runs, template, layout, entries)
  local by_layout = runs[template] or {}
  local chunks = by_layout[layout] or { bytes = 0 }
  runs[template], by_layout[layout] = by_layout, chunks
  chunks[#chunks + 1], chunks.bytes = entries, chunks.bytes + #entries
end

local function has_wider_payload(layout, other_layout)
  return byte(layout, 3) > byte(other_layout, 3)
end

-- Stores a page with as few runs as possible. It is padded to the allocator's size class, because Redis
-- would double the allocation of a string that SETRANGE had to extend.
local function save_runs(key, runs)
  -- Lua hashes every byte of each new string, so the parts are joined only once.
  local parts, used_bytes = {}, 0
  for template, by_layout in pairs(runs) do
    parts[#parts + 1], used_bytes = char(TEMPLATE_MARKER, #template) .. template, used_bytes + 2 + #template
    local layouts = {}
    for layout in pairs(by_layout) do
      layouts[#layouts + 1] = layout
    end
    -- Records tend to widen, and `move_entry` rewrites what follows a record's run, so narrow runs go last.
    table.sort(layouts, has_wider_payload)
    for _, layout in ipairs(layouts) do
      local chunks, width = by_layout[layout], byte(layout) + 1 + byte(layout, 3)
      local max_run_bytes = MAX_RUN_ENTRIES * width
      local entries = chunks.bytes > max_run_bytes and table.concat(chunks)
      for first = 1, chunks.bytes, max_run_bytes do
        local run_bytes = math.min(max_run_bytes, chunks.bytes - first + 1)
        parts[#parts + 1], used_bytes = char(run_bytes / width) .. layout, used_bytes + 4 + run_bytes
        for _, chunk in ipairs(entries and { sub(entries, first, first + run_bytes - 1) } or chunks) do
          parts[#parts + 1] = chunk
        end
      end
    end
  end
  if used_bytes == 0 then
    return redis.call("DEL", key)
  end
  local _, exponent = math.frexp(used_bytes + STRING_OVERHEAD_BYTES - 1)
  parts[#parts + 1] = string.rep("\0", -(used_bytes + STRING_OVERHEAD_BYTES) % 2 ^ math.max(4, exponent - 3))
  return redis.call("SET", key, table.concat(parts))
end

local function encode_single_run(suffix, record)
  return char(1, #suffix - 1, byte(record), #record - 1) .. suffix .. sub(record, 2)
end

local function encode_template_change(last_template, template)
  return last_template == template and "" or char(TEMPLATE_MARKER, #template) .. template
end

-- Writes a run of one entry into a page's padding, after `template_block` ("" to continue the last template).
-- Returns the number of bytes written, or false if they exceed `padding_bytes`.
function page.append_entry(key, used_bytes, padding_bytes, template_block, suffix, record)
  local block = template_block .. encode_single_run(suffix, record)
  return #block <= padding_bytes and redis.call("SETRANGE", key, used_bytes, block) and #block
end

-- Moves the entry at `position` to a new run at the end of the page. The last entry of its run fills the gap,
-- so only the later runs are written and replicated. Returns false if the page must be rewritten instead.
local function move_entry(key, bytes, position, template, suffix, record)
  local first, last, width
  local used_bytes, last_template = walk_runs(bytes, function(_, layout, run_first, run_last)
    if position >= run_first and position <= run_last then
      first, last, width = run_first, run_last, #suffix + byte(layout, 3)
    end
  end)
  local block = encode_template_change(last_template, template) .. encode_single_run(suffix, record)
  if last - first < width or #block < width or used_bytes - width + #block > #bytes then
    return false
  end
  redis.call("SETRANGE", key, first - 5, char(byte(bytes, first - 4) - 1))
  redis.call("SETRANGE", key, position - 1, sub(bytes, last - width + 1, last))
  return redis.call("SETRANGE", key, last - width, sub(bytes, last + 1, used_bytes) .. block)
end

-- Replaces the entry at `position`, if there is one, with `record`, if there is one. `bytes` is the page as
-- it is stored, or false. An update that keeps the layout does not need this: see page_access.lua.
function page.replace_entry(key, bytes, position, template, suffix, record)
  bytes = bytes or ""
  if not position then
    local used_bytes, last_template = walk_runs(bytes)
    local template_block = encode_template_change(last_template, template)
    if page.append_entry(key, used_bytes, #bytes - used_bytes, template_block, suffix, record) then
      return
    end
  elseif record and move_entry(key, bytes, position, template, suffix, record) then
    return
  end
  local runs = {}
  walk_runs(bytes, function(run_template, run_layout, first, last)
    if position and position >= first and position <= last then
      if position > first then
        add_entries(runs, run_template, run_layout, sub(bytes, first, position - 1))
      end
      first = position + #suffix + byte(run_layout, 3)
    end
    if first <= last then
      add_entries(runs, run_template, run_layout, sub(bytes, first, last))
    end
  end)
  if record then
    add_entries(runs, template, char(#suffix - 1, byte(record), #record - 1), suffix .. sub(record, 2))
  end
  save_runs(key, runs)
end

-- Calls visit(template, suffix, record) for each player of a page. Returns how many there were.
function page.visit_entries(bytes, visit)
  local entry_count = 0
  walk_runs(bytes or "", function(template, layout, first, last)
    local suffix_bytes, tag = byte(layout) + 1, sub(layout, 2, 2)
    local width = suffix_bytes + byte(layout, 3)
    for start = first, last, width do
      local payload = start + suffix_bytes
      visit(template, sub(bytes, start, payload - 1), tag .. sub(bytes, payload, start + width - 1))
    end
    entry_count = entry_count + (last - first + 1) / width
  end)
  return entry_count
end

-- Moves the players for whom is_upper(template, suffix) is true to `upper_key`. Returns the page's players.
function page.split_page(key, upper_key, is_upper)
  local bytes, lower_runs, upper_runs, entry_count = redis.call("GET", key) or "", {}, {}, 0
  walk_runs(bytes, function(template, layout, first, last)
    local suffix_bytes, lower, upper = byte(layout) + 1, {}, {}
    local width = suffix_bytes + byte(layout, 3)
    for start = first, last, width do
      local half = is_upper(template, sub(bytes, start, start + suffix_bytes - 1)) and upper or lower
      half[#half + 1], entry_count = sub(bytes, start, start + width - 1), entry_count + 1
    end
    for runs, half in pairs({ [lower_runs] = lower, [upper_runs] = upper }) do
      if half[1] then
        add_entries(runs, template, layout, table.concat(half))
      end
    end
  end)
  if next(upper_runs) then
    save_runs(key, lower_runs)
    save_runs(upper_key, upper_runs)
  end
  return entry_count
end

return page
